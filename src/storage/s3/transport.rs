//! Carries object_store's requests over HTTP/1.1.
//!
//! The library's own transport puts the URL and the store's whole answer in its errors. Those may repeat a token or a
//! signature, so here a refusal is cut down to its status and code before the library sees it.

use std::time::Duration;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientConfigKey, ClientOptions};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Response};

use super::failure::{S3Failure, root_cause};

/// No answer that is asked for comes near this. A store that ignores `Range` would otherwise fill the memory.
const MAX_ANSWER_BYTES: usize = 32 << 20;
/// S3 closes a connection that has been idle for about 20 s.
const MAX_IDLE_TIME: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(super) struct S3Connector {
    timeout: Duration,
    /// In place of the system's.
    authorities: Option<Vec<Certificate>>,
    needs_tls: bool,
}

#[derive(Debug)]
struct S3Transport {
    client: Client,
    timeout: Duration,
}

impl S3Connector {
    pub fn new(timeout: Duration, ca_bundle: Option<&str>, needs_tls: bool) -> Result<Self, String> {
        let read = |path: &str| {
            let pem = std::fs::read(path).map_err(|cause| format!("cannot read AWS_CA_BUNDLE {path}: {cause}"))?;
            (Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty()))
                .ok_or_else(|| format!("AWS_CA_BUNDLE {path} is not a file of PEM certificates"))
        };
        // This fails only if it was done before.
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc is a far larger build")]
        rustls::crypto::ring::default_provider().install_default().ok();
        Ok(Self { timeout, authorities: ca_bundle.map(read).transpose()?, needs_tls })
    }

    fn client(&self, connect_timeout: Duration, authorities: Option<Vec<Certificate>>) -> reqwest::Result<Client> {
        let builder = Client::builder()
            .user_agent(concat!("graphfeed/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(connect_timeout)
            .read_timeout(self.timeout)
            .pool_idle_timeout(MAX_IDLE_TIME)
            // A redirect would take the session token to another host.
            .redirect(Policy::none());
        match authorities {
            Some(authorities) => builder.tls_certs_only(authorities).build(),
            None => builder.build(),
        }
    }
}

impl HttpConnector for S3Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // The library asks for a short wait for the cloud's metadata service, which most hosts lack.
        let asked = options.get_config_value(&ClientConfigKey::ConnectTimeout);
        let connect_timeout = asked.and_then(|text| humantime::parse_duration(&text).ok()).unwrap_or(self.timeout);
        let client = match self.client(connect_timeout, self.authorities.clone()) {
            // A host with no CA certificates can still use plain HTTP.
            Err(_) if !self.needs_tls => self.client(connect_timeout, Some(Vec::new())),
            client => client,
        };
        let client = client.map_err(|error| {
            let problem = format!("{}; install the package ca-certificates, or set AWS_CA_BUNDLE", root_cause(&error));
            object_store::Error::Generic { store: "TLS", source: problem.into() }
        })?;
        Ok(HttpClient::new(S3Transport { client, timeout: self.timeout }))
    }
}

#[async_trait]
impl HttpService for S3Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.exchange(request).await.map_err(|failure| HttpError::new(HttpErrorKind::Unknown, failure))
    }
}

impl S3Transport {
    /// graphfeed only reads, so no request has a body.
    async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, S3Failure> {
        let (head, _) = request.into_parts();
        let mut request = self.client.request(head.method.clone(), head.uri.to_string()).headers(head.headers);
        if !head.method.is_safe() {
            request = request.header("content-length", 0);
        }
        let mut response = request.send().await.map_err(|error| self.failure(&error))?;
        let body = self.body(&mut response).await?;
        if !response.status().is_success() {
            let region = response.headers().get("x-amz-bucket-region").and_then(|value| value.to_str().ok());
            return Err(S3Failure::from_answer(response.status().as_u16(), &body, region));
        }
        let mut answer = HttpResponse::new(body.into());
        *answer.status_mut() = response.status();
        *answer.headers_mut() = std::mem::take(response.headers_mut());
        Ok(answer)
    }

    async fn body(&self, response: &mut Response) -> Result<Bytes, S3Failure> {
        let expected_bytes = response.content_length().unwrap_or(0).min(MAX_ANSWER_BYTES as u64);
        let mut body = BytesMut::with_capacity(expected_bytes as usize);
        while let Some(chunk) = response.chunk().await.map_err(|error| self.failure(&error))? {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err(S3Failure::Refused(
                    "the store sent more than was asked for; it must honour `Range`".into(),
                ));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.freeze())
    }

    fn failure(&self, error: &reqwest::Error) -> S3Failure {
        let cause = root_cause(error);
        let host = error.url().and_then(|url| url.host_str()).unwrap_or("the store");
        if cause.contains("invalid peer certificate") {
            let advice = "if its authority is a private one, name that certificate's file in AWS_CA_BUNDLE";
            S3Failure::Refused(format!("cannot trust {host}: {cause}; {advice}"))
        } else if error.is_connect() {
            S3Failure::Unavailable(format!("cannot connect to {host}: {cause}"))
        } else if error.is_timeout() {
            S3Failure::silent_for(self.timeout)
        } else {
            S3Failure::Unavailable(format!("the answer was cut short: {cause}"))
        }
    }
}
