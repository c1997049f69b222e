//! The source of truth: a file for each row, whose length is the row's version.
//!
//! Appending is atomic and takes no lock, so a killed or paused writer holds up nobody.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::PathBuf;

pub struct Truth(pub PathBuf);

impl Truth {
    pub fn version(&self, row: u32) -> u64 {
        self.open(row).metadata().unwrap().len()
    }

    /// Returns the new version.
    pub fn commit(&self, row: u32) -> u64 {
        let mut file = self.open(row);
        file.write_all(b".").unwrap();
        file.stream_position().unwrap()
    }

    fn open(&self, row: u32) -> File {
        File::options().create(true).append(true).open(self.0.join(row.to_string())).unwrap()
    }
}
