//! How to reach S3, from the `AWS_*` variables. No error here repeats the value of one that may hold a secret.

use std::collections::BTreeMap;
use std::time::Duration;

use object_store::RetryConfig;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use url::Url;

use super::transport::S3Connector;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_TIMEOUT: Duration = Duration::from_millis(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
/// The first that is set counts.
const ENDPOINT_VARIABLES: [&str; 3] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];

/// It has no `Debug`, since it holds the keys.
pub(super) struct S3Settings(BTreeMap<String, String>);

impl S3Settings {
    pub fn from_environment() -> Self {
        Self::new(
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?))),
        )
    }

    /// An empty variable counts as unset, and the line end of one that was read from a file is dropped.
    pub fn new(variables: impl Iterator<Item = (String, String)>) -> Self {
        let trimmed = variables.map(|(name, value)| (name, value.trim().to_owned()));
        Self(trimmed.filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty()).collect())
    }

    /// How long the store may stay silent.
    pub fn timeout(&self) -> Result<Duration, String> {
        let Some(text) = self.0.get("AWS_READ_TIMEOUT") else { return Ok(DEFAULT_TIMEOUT) };
        (text.parse().ok().map(Duration::from_secs).or_else(|| humantime::parse_duration(text).ok()))
            .filter(|timeout| (MIN_TIMEOUT..=MAX_TIMEOUT).contains(timeout))
            .ok_or_else(|| format!("AWS_READ_TIMEOUT: expected a time from 10ms to 1h, such as 30s, found {text:?}"))
    }

    pub fn signs_requests(&self) -> bool {
        !self.is_on("AWS_SKIP_SIGNATURE")
    }

    /// Connects to nothing yet.
    pub fn store(&self, bucket: &str) -> Result<AmazonS3, String> {
        self.check_key_pair()?;
        let mut builder = AmazonS3Builder::new();
        for (name, value) in &self.0 {
            let Ok(key) = name.to_ascii_lowercase().parse() else { continue };
            check_value(name, key, value)?;
            builder = builder.with_config(key, value);
        }
        let endpoint = self.endpoint(bucket)?;
        if let Some(endpoint) = &endpoint {
            builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint.as_str().trim_end_matches('/'));
        }
        let needs_tls = endpoint.is_none_or(|endpoint| endpoint.scheme() == "https");
        let ca_bundle = self.0.get("AWS_CA_BUNDLE").map(String::as_str);
        builder
            .with_bucket_name(bucket)
            .with_http_connector(S3Connector::new(self.timeout()?, ca_bundle, needs_tls)?)
            // The bucket tries again itself, since the library would not for a listing that is cut short.
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .build()
            .map_err(|error| format!("the AWS_* variables are not usable: {error}"))
    }

    pub(super) fn endpoint(&self, bucket: &str) -> Result<Option<Url>, String> {
        let Some((name, text)) = ENDPOINT_VARIABLES.iter().find_map(|name| self.0.get_key_value(*name)) else {
            return Ok(None);
        };
        let not_a_url = || format!("{name}: expected a URL such as https://s3.example.com:9000");
        let mut url = Url::parse(text).map_err(|_| not_a_url())?;
        if text.contains(['@', '?', '#']) {
            return Err(format!(
                "{name} has a password or a query; give only the store's address there, and the keys in \
                 AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            ));
        }
        let host = url.host_str().unwrap_or_default().to_owned();
        // The library would leave the bucket out, and so read one bucket under every name.
        if self.is_on("AWS_VIRTUAL_HOSTED_STYLE_REQUEST") && !host.starts_with(&format!("{bucket}.")) {
            url.set_host(Some(&format!("{bucket}.{host}")))
                .map_err(|_| format!("AWS_VIRTUAL_HOSTED_STYLE_REQUEST needs a host name in {name}, not an address"))?;
        }
        let is_usable = matches!(url.scheme(), "http" | "https") && url.as_str().parse::<hyper::Uri>().is_ok();
        if is_usable { Ok(Some(url)) } else { Err(not_a_url()) }
    }

    fn check_key_pair(&self) -> Result<(), String> {
        let [id, secret] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
        match (self.0.contains_key(id), self.0.contains_key(secret)) {
            (true, false) => Err(format!("{id} is set, but {secret} is not; set both")),
            (false, true) => Err(format!("{secret} is set, but {id} is not; set both")),
            _ => Ok(()),
        }
    }

    /// These are the library's words for true.
    fn is_on(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|text| matches!(&*text.to_ascii_lowercase(), "1" | "true" | "on" | "yes" | "y"))
    }
}

/// The library panics on a value that does not fit in a header or a host name.
fn check_value(name: &str, key: AmazonS3ConfigKey, value: &str) -> Result<(), String> {
    use AmazonS3ConfigKey::{AccessKeyId, DefaultRegion, Region, Token};
    match key {
        Region | DefaultRegion if !value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) => {
            Err(format!("{name}: expected a region such as eu-west-1, found {value:?}"))
        }
        AccessKeyId | Token if value.contains(char::is_control) => {
            Err(format!("{name} has a line break or another control character in it; set it again"))
        }
        _ => Ok(()),
    }
}
