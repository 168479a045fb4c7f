//! Random tokens.

use rustix::rand::{GetRandomFlags, getrandom};
use uuid::{Builder, Uuid};

/// With a static glibc, `Uuid::new_v4` needs /dev/urandom, which a chroot may lack.
pub fn uuid() -> Uuid {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty()).expect("Linux fills a request this small");
    Builder::from_random_bytes(bytes).into_uuid()
}

/// Sixteen hexadecimal digits.
pub fn short_id() -> String {
    format!("{:016x}", uuid().as_u64_pair().1)
}
