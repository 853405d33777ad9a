//! None of these sends a request. Those that do are in tests/test_s3*.py.

use std::time::Duration;

use object_store::path::Path;
use object_store::{ListResult, ObjectMeta};

use super::failure::S3Failure;
use super::listing::entries;
use super::settings::S3Settings;
use crate::storage::Location;

fn settings(changes: &[(&str, &str)]) -> S3Settings {
    let usual =
        [("AWS_ENDPOINT_URL", "http://localhost"), ("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "hunter2")];
    S3Settings::new(usual.iter().chain(changes).map(|&(name, value)| (name.to_owned(), value.to_owned())))
}

#[test]
fn a_bad_variable_is_named_and_a_secret_is_not_repeated() {
    assert!(settings(&[("AWS_SESSION_TOKEN", "hunter2\n"), ("AWS_REGION", "")]).store("b").is_ok());
    for (name, value) in [
        ("AWS_ENDPOINT_URL", "localhost:9000"),
        ("AWS_ENDPOINT_URL", "http://me:hunter2@localhost"),
        ("AWS_ENDPOINT_URL", "http://me:hunter2/x@localhost"),
        ("AWS_ENDPOINT_URL_S3", "http://localhost/?token=hunter2"),
        ("AWS_SESSION_TOKEN", "hunter2\nhunter2"),
        ("AWS_REGION", "eu west"),
        ("AWS_READ_TIMEOUT", "0"),
        ("AWS_CA_BUNDLE", "/dev/null"),
        ("AWS_CA_BUNDLE", "/dev/null/missing"),
    ] {
        let error = settings(&[(name, value)]).store("b").unwrap_err();
        assert!(error.contains(name) && !error.contains("hunter2"), "{error}");
    }
    let half = S3Settings::new([("AWS_ACCESS_KEY_ID".to_owned(), "id".to_owned())].into_iter());
    assert_eq!(half.store("b").unwrap_err(), "AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY is not; set both");
    assert_eq!(settings(&[("AWS_READ_TIMEOUT", "60")]).timeout(), Ok(Duration::from_secs(60)));
}

#[test]
fn a_virtual_host_has_the_buckets_name_once() {
    for endpoint in ["https://store.localhost", "https://b.store.localhost"] {
        let settings = settings(&[("AWS_ENDPOINT_URL_S3", endpoint), ("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "True")]);
        assert_eq!(settings.endpoint("b").unwrap().unwrap().as_str(), "https://b.store.localhost/");
    }
}

#[test]
fn a_refusal_gives_its_code_and_advice_and_nothing_else_of_the_answer() {
    let text = |status, code: &str| {
        let body = format!("<Error><Code>{code}</Code><Message>hunter2</Message></Error>");
        S3Failure::from_answer(status, body.as_bytes(), Some("eu-west-1")).to_string()
    };
    assert_eq!(text(301, "PermanentRedirect"), "S3 refused (HTTP 301 PermanentRedirect); set AWS_REGION to eu-west-1");
    assert_eq!(text(503, "SlowDown"), "HTTP 503 SlowDown");
    assert_eq!(text(503, "token hunter2"), "HTTP 503");
    assert!(text(400, "ExpiredToken").contains("has expired"));
}

#[test]
fn a_service_that_has_no_keys_to_give_is_not_taken_for_a_missing_object() {
    let failure = S3Failure::from_answer(404, b"", None).of_credentials();
    assert!(matches!(failure, S3Failure::Refused(text) if text.starts_with("found no keys (this host has no role)")));
}

#[test]
fn markers_are_not_files_and_an_object_with_a_folders_name_is_listed_too() {
    let object = |(key, size): (&str, u64)| ObjectMeta {
        location: Path::parse(key).unwrap(),
        last_modified: Default::default(),
        size,
        e_tag: None,
        version: None,
    };
    let page = |objects: &[(&str, u64)], prefixes: &[&str]| ListResult {
        objects: objects.iter().copied().map(object).collect(),
        common_prefixes: prefixes.iter().map(|prefix| Path::parse(prefix).unwrap()).collect(),
        extensions: Default::default(),
    };
    let objects = [("g/", 0), ("g/a", 0), ("g/a_$folder$", 0), ("g/both", 1), ("g/empty", 0)];
    let pages = [page(&objects, &[]), page(&[], &["g/a/", "g/both/"])];
    let listed = entries(&Location::parse("s3://b/g").unwrap(), "g", &pages).unwrap();
    let mut found: Vec<_> = listed.iter().map(|entry| (entry.location.file_name(), entry.is_dir)).collect();
    found.sort_unstable();
    assert_eq!(found, [("a", true), ("both", false), ("both", true), ("empty", false)]);

    let root = Location::parse("s3://b").unwrap();
    assert_eq!(entries(&root, "", &[page(&[], &["/"])]), Err(S3Failure::OddKey("/".to_owned())));
}
