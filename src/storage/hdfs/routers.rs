//! Finds the routers behind a name in DNS, for `dfs.client.failover.resolve-needed`.
//!
//! hdfs-native can do this too, but always starts with the first, so one silent router would hide all the others.

use std::io;
use std::net::SocketAddr;

/// The IPv4 addresses of all `names`. Those of one name are sorted, since DNS may shuffle them at each look-up.
pub(super) fn resolve<Found: Iterator<Item = SocketAddr>>(
    names: &[String],
    look_up: impl Fn(&str) -> io::Result<Found>,
) -> io::Result<Vec<String>> {
    let mut addresses = Vec::new();
    let mut reason = "it has no IPv4 address".to_owned();
    for name in names {
        match look_up(name) {
            Ok(found) => {
                let mut found: Vec<_> = found.filter(SocketAddr::is_ipv4).collect();
                found.sort_unstable();
                found.dedup();
                addresses.extend(found.iter().map(SocketAddr::to_string));
            }
            Err(cause) => reason = cause.to_string(),
        }
    }
    if addresses.is_empty() {
        return Err(io::Error::other(format!("cannot resolve {}: {reason}", names.join(" or "))));
    }
    Ok(addresses)
}
