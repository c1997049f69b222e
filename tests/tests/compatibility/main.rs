//! Today's library against the released one: the bytes that it wrote, and a fleet that runs both.
//! See docs/compatibility.md.

mod fleet;
mod golden;
mod partitions;
mod worker;
