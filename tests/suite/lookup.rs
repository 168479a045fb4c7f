//! Finding hosts and users. The static build has code of its own for both.

use crate::prelude::*;
use crate::support::process::Finished;
use std::net::{Ipv4Addr, UdpSocket};

/// Runs a script with the test's own `etc` as /etc.
fn with_own_etc(w: &World, script: &str) -> Finished {
    // A static glibc crashes if it loads the first of these modules.
    let sources = "systemd missing files";
    w.write("etc/nsswitch.conf", format!("passwd: {sources}\nhosts: {sources} dns\n"));
    w.script(&format!("unshare -m sh -c {}", quote(&format!("mount --bind etc /etc && {script}"))))
}

/// A DNS server that knows one name, as 127.0.0.1. resolv.conf cannot name a port, so the server
/// gets a loopback address of its own.
fn serve_dns(name: &'static [u8]) -> Ipv4Addr {
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let address = Ipv4Addr::new(127, 128 + high, middle, low);
    let socket = UdpSocket::bind((address, 53)).unwrap();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            let mut reply = query[..length].to_vec();
            let kind = reply[12..].strip_prefix(name).map(|rest| rest[1]);
            // The flags of a reply, with NXDOMAIN for any other name.
            reply[2..4].copy_from_slice(&[0x81, if kind.is_some() { 0x80 } else { 0x83 }]);
            if kind == Some(1) {
                // One answer: the question's name, type A, class IN, no time to live, the address.
                reply[7] = 1;
                reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1]);
            }
            socket.send_to(&reply, client).unwrap();
        }
    });
    address
}

#[test]
#[ignore = "needs root"]
fn a_host_is_found_in_the_hosts_file_or_by_dns() {
    let w = World::new(Kind::Redis);
    let server = serve_dns(b"\x05store\x06second\x04test\0");
    w.write("etc/resolv.conf", format!("nameserver {server}\nsearch first.test second.test\n"));
    w.write("etc/hosts", "# 127.0.0.1 old\n\n127.0.0.1\tlisted Alias # absent\n");
    let run = |host| {
        let url = w.url.replace("127.0.0.1", host);
        with_own_etc(&w, &format!("lockrun --url {url} -k a -- true"))
    };
    for host in ["listed", "alias", "store", "store.second.test", "store.second.test."] {
        run(host).clean();
    }
    for host in ["old", "absent", "store.first.test"] {
        run(host).says(69, &[host, "look"]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_user_is_found_in_the_passwd_file_or_not_at_all() {
    let w = World::new(Kind::Local);
    let home = w.path("home");
    w.write("etc/passwd", format!("\nodd\nuser:x:4321:4321::{}:/bin/sh\n", home.display()));
    w.write("home/.config/lockrun/config.toml", "namespace = 'mine'");
    let hash = |uid: u32| {
        with_own_etc(&w, &format!("env -u HOME setpriv --reuid {uid} lockrun hash a")).clean()
    };
    assert_eq!(hash(4321), w.run("hash mine:a").clean());
    assert_eq!(hash(4322), w.run("hash a").clean());
}
