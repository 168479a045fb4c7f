//! Enters at C's `main`. Rust's own start-up would ignore SIGPIPE and fill closed descriptors,
//! and the job must get both as the caller left them.
#![no_main]

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    lockrun::main()
}
