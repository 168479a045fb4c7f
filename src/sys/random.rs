//! Random tokens.

use uuid::{Builder, Uuid};

/// In a static binary `Uuid::new_v4` needs /dev/urandom, which a chroot may lack, so the kernel is
/// asked directly first.
pub fn uuid() -> Uuid {
    let mut bytes = [0; 16];
    // SAFETY: the buffer is live, and as long as the length given.
    match unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), 0) } {
        16 => Builder::from_random_bytes(bytes).into_uuid(),
        _ => Uuid::new_v4(),
    }
}
