#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| rmqcore_fuzz::remoting::check_frame(input));
