//! libFuzzer's way into the reader that `UPKEEL_FUZZ` names. Only `tests/run-more fuzz` builds it.

#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    static NAME: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| std::env::var("UPKEEL_FUZZ").unwrap());
    let (_, read) = upkeel::fuzzing::READERS.iter().find(|(name, _)| *name == *NAME).unwrap();
    read(bytes);
});

#[cfg(not(fuzzing))]
fn main() {}
