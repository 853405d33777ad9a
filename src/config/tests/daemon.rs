use std::time::Duration;

use super::*;

fn parse(text: &str) -> Result<DaemonConfig, ConfigError> {
    DaemonConfig::parse(text.as_bytes(), &at("/s/a.yaml"))
}

#[test]
fn values_have_units_and_paths_start_at_the_file() {
    let config = parse(
        "{streams: streams, cache_dir: ../cache, shared_memory_limit: 4GiB, cache_limit: 1.5 TB, memory_limit: 1000,
          report_interval: 5min, poll_interval: 0.5, metrics: 'localhost:9464', log_format: json, log_level: debug,
          hdfs: {principal: a@B, keytab: a.keytab, timeout: 30}}",
    )
    .unwrap();
    assert_eq!((config.streams, config.cache_dir), (Some(at("/s/streams")), Some("/cache".into())));
    let sizes = [config.shared_memory_limit_bytes, config.cache_limit_bytes, config.memory_limit_bytes];
    assert_eq!(sizes, [4 << 30, 1_500_000_000_000, 1000].map(Some));
    let times = [config.report_interval, config.poll_interval, Some(config.hdfs.timeout)];
    assert_eq!(times, [300_000, 500, 30_000].map(|ms| Some(Duration::from_millis(ms))));
    assert_eq!(config.metrics, Some(([127, 0, 0, 1], 9464).into()));
    assert_eq!((config.log_format, config.log_level), (Some(LogFormat::Json), Some(tracing::Level::DEBUG)));
    assert_eq!(config.hdfs.keytab, Some("/s/a.keytab".into()));
    assert_eq!(parse("# nothing yet\n").unwrap(), DaemonConfig::default());
}

#[test]
fn errors_name_the_key_and_the_value() {
    assert_errors(
        parse,
        &[
            ("state-dir: x", "`state-dir`: unknown key; did you mean `state_dir`?"),
            ("threads: 0", "`threads`: expected a whole number from 1 to 4096, found 0"),
            ("cache_limit: lots", "`cache_limit`: expected a size above zero, such as 512MiB or 4GiB, found \"lots\""),
            ("cache_limit: -1", "`cache_limit`: expected a size above zero"),
            ("poll_interval: 0", "`poll_interval`: expected a time from 10ms"),
            ("metrics: 9464", "`metrics`: expected an IP address and a port, such as 127.0.0.1:9464, found 9464"),
            ("cache_dir: hdfs://c/x", "`cache_dir`: expected a path on this host, found \"hdfs://c/x\""),
            ("hdfs: {keytab: k}", "`hdfs`: `keytab` needs a `principal`"),
        ],
    );
}
