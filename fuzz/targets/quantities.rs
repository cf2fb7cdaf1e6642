#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| rmqcore_fuzz::quantities::check(input));
