//! Another Rust static library, with its own copy of std, for neighbour.c to link beside ours.

#[no_mangle]
pub extern "C" fn neighbour_catches_a_panic() -> bool {
    std::panic::set_hook(Box::new(|_| {}));
    let caught = std::thread::spawn(|| std::panic::catch_unwind(|| panic!("expected")).is_err());
    caught.join().unwrap_or(false)
}
