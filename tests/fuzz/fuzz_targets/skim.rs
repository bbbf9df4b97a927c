//! Coverage-guided fuzzing of the JSON skimmer. From the root of the checkout:
//!
//! ```text
//! cargo +nightly fuzz run --fuzz-dir tests/fuzz skim -- -max_total_time=600
//! ```
//!
//! `cargo run -p kreflex-fuzz -- FILE...` checks saved inputs again, on stable Rust.

#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| kreflex_fuzz::check(bytes));

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    for path in std::env::args_os().skip(1) {
        kreflex_fuzz::check(&std::fs::read(path)?);
    }
    Ok(())
}
