//! Finds users in /etc/passwd, and hosts in /etc/hosts and then DNS, whatever nsswitch.conf says.

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, TYPE};
use std::ffi::{CString, c_char, c_int};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

pub use super::passwd::account;

pub fn host(name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let mut found = in_hosts_file(name);
    if found.is_empty() {
        found = in_dns(name);
    }
    if found.is_empty() {
        return Err(io::Error::other("failed to look up the name in /etc/hosts and DNS"));
    }
    Ok(found.into_iter().map(|address| (address, port).into()).collect())
}

fn read(path: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

fn in_hosts_file(name: &str) -> Vec<IpAddr> {
    let address_on = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse().ok()?;
        words.any(|word| word.eq_ignore_ascii_case(name)).then_some(address)
    };
    read("/etc/hosts").lines().filter_map(address_on).collect()
}

fn in_dns(name: &str) -> Vec<IpAddr> {
    let (mut name, mut found) = (name.to_owned(), Vec::new());
    for kind in [TYPE::A, TYPE::AAAA] {
        let reply = search(&name, kind).unwrap_or_default();
        let Ok(reply) = Packet::parse(&reply) else { continue };
        // Both kinds of address must come from the same search domain.
        if let Some(question) = reply.questions.first() {
            name = format!("{}.", question.qname);
        }
        found.extend(reply.answers.iter().filter_map(|answer| match &answer.rdata {
            RData::A(record) => Some(IpAddr::from(Ipv4Addr::from(record.address))),
            RData::AAAA(record) => Some(IpAddr::from(Ipv6Addr::from(record.address))),
            _ => None,
        }));
    }
    found
}

/// Asks glibc's own DNS client, which follows resolv.conf and loads no module.
fn search(name: &str, kind: TYPE) -> Option<Vec<u8>> {
    unsafe extern "C" {
        fn res_search(
            name: *const c_char,
            class: c_int,
            kind: c_int,
            reply: *mut u8,
            capacity: c_int,
        ) -> c_int;
    }
    let (name, kind) = (CString::new(name).ok()?, u16::from(kind).into());
    let mut reply = vec![0; u16::MAX.into()];
    // SAFETY: `name` is a C string, and `reply` has the capacity given.
    let length = unsafe {
        res_search(name.as_ptr(), CLASS::IN as c_int, kind, reply.as_mut_ptr(), u16::MAX.into())
    };
    reply.truncate(length.try_into().ok()?);
    Some(reply)
}
