//! Input past a limit is refused by that limit's name, with 2 GB of memory to do it in.

use std::io::Write;

use crate::support::{Finished, Operator, Running};

/// `script` is for a shell, in which `upkeel` has that much.
fn capped(operator: &Operator, script: &str) -> Finished {
    let script = format!("upkeel() {{ (ulimit -v 2000000; exec \"$0\" check --from \"$@\"); }}; {script}");
    Running::start(operator.other_command("bash", &["-c", &script, env!("CARGO_BIN_EXE_upkeel")])).finish()
}

/// It takes no room on disk.
fn sparse(operator: &Operator, name: &str, start: &[u8], length: u64) {
    let mut file = std::fs::File::create(operator.home().join(name)).unwrap();
    file.write_all(start).unwrap();
    file.set_len(length).unwrap();
}

fn tar_header(name: &str, length: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_path(name).unwrap();
    header.set_size(length);
    header.set_cksum();
    header.as_bytes().to_vec()
}

#[test]
fn a_size_that_is_known_is_refused_unread() {
    let operator = Operator::new();
    sparse(&operator, "pods.yaml", b"apiVersion: v1\nitems:\n", 3_000_000_000);
    sparse(&operator, "pods.json", b"{\"items\": [", 5 << 30);
    operator.write("one.tar", tar_header("pods.json", 5 << 30).into_iter().chain([b' '; 999]).collect::<Vec<_>>());
    operator.write("all.tar", tar_header("core", 40 << 30));
    for (file, refusal) in [
        ("pods.yaml", "pods.yaml: it is larger than the limit of 2 GiB for YAML"),
        ("pods.json", "pods.json: it is larger than the limit of 4 GiB"),
        ("one.tar", "one.tar/pods.json: it is larger than the limit of 4 GiB"),
        ("all.tar", "all.tar: the input unpacks to more than the limit of 32 GiB"),
    ] {
        capped(&operator, &format!("upkeel {file}")).exits(2).says(refusal);
    }
}

#[test]
fn a_pipe_with_no_end_is_refused() {
    for (source, refusal) in [
        ("cat /dev/zero", "an object is larger than the limit of 64 MiB"),
        ("printf '{\"a\": \"'; tr '\\0' a </dev/zero", "an object is larger than the limit of 64 MiB"),
        ("printf '{\"a\": ['; yes '{\"a\":0},'", "more than the limit of 2000000 values"),
        ("yes '['", "nests deeper than the limit of 120 levels"),
        ("printf 'PK\\3\\4'; cat /dev/zero", "a limit of 256 MiB"),
    ] {
        capped(&Operator::new(), &format!("{{ {source}; }} 2>/dev/null | upkeel -")).exits(2).says(refusal);
    }
}
