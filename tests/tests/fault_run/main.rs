//! A short fault run on each topology, which injects every fault at least once.

use std::process::Command;

#[test]
fn no_topology_breaks_a_guarantee() {
    // The runs mostly wait, so they share the time.
    std::thread::scope(|scope| {
        for topology in ["standalone", "sentinel", "cluster"] {
            scope.spawn(move || {
                let run =
                    Command::new(env!("CARGO_BIN_EXE_fault-run")).args([topology, "20"]).output().unwrap();
                let [report, errors] = [&run.stdout, &run.stderr].map(|text| String::from_utf8_lossy(text));
                println!("{report}{errors}");
                assert!(run.status.success(), "the {topology} run failed");
                assert!(report.contains("acknowledged writes"), "the {topology} run never reached Redis");
            });
        }
    });
}
