//! The HTTP check: a request, over TLS if the URL says so, that follows redirects.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::{Context, bail};
use bytes::Bytes;
use http_body_util::Full;
use hyper::{HeaderMap, Method, Request, StatusCode, Uri, header, http::response::Parts};
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use waypost_client::tls_config;

use super::unverified;

const MAX_REDIRECTS: usize = 10;

/// What a check sends, and whom it trusts. The default is a plain GET.
#[derive(Default)]
pub(crate) struct HttpRequest {
    pub(crate) method: Method,
    /// A redirect to another origin gets none of these, since they may hold secrets.
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    /// The name that the certificate of the URL's host must have, if that is not the host itself.
    pub(crate) server_name: Option<ServerName<'static>>,
    /// A PEM file of the authorities to trust in the place of the system's.
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) takes_any_certificate: bool,
}

pub(crate) struct HttpCheck {
    url: Uri,
    request: HttpRequest,
    /// The status of the last run's last response, if it had one.
    last_status: Option<StatusCode>,
    /// The authorities as they were last loaded.
    tls: Option<Arc<ClientConfig>>,
}

/// Parses the URL of a check, or of a redirect.
pub(crate) fn parse_url(text: &str) -> Result<Uri, &'static str> {
    const EXAMPLE: &str = "use a URL such as http://127.0.0.1:8080/health";
    let url: Uri = text.parse().map_err(|_| EXAMPLE)?;
    let authority = url.authority().ok_or(EXAMPLE)?;
    if !matches!(url.scheme_str(), Some("http" | "https")) || authority.host().is_empty() {
        return Err(EXAMPLE);
    }
    if authority.as_str().contains('@') {
        return Err("other users can see a command line; for a password, use --check-cmd");
    }
    if authority.as_str() != authority.host() && authority.port_u16().is_none() {
        return Err("use a port from 1 to 65535");
    }
    Ok(url)
}

fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

impl HttpCheck {
    /// Makes a check of `url`. It fails if the URL is https and the authorities cannot be loaded.
    pub(crate) fn new(url: Uri, request: HttpRequest) -> anyhow::Result<Self> {
        let mut check = Self {
            url,
            request,
            last_status: None,
            tls: None,
        };
        if is_https(&check.url) {
            check.load_authorities()?;
        }
        Ok(check)
    }

    pub(super) fn last_status(&self) -> Option<StatusCode> {
        self.last_status
    }

    /// Loads the authorities again, if they are in use. If that fails, the old ones stay.
    pub(super) fn reload(&mut self) -> anyhow::Result<()> {
        // A pipe can be read only once.
        let is_readable = self
            .request
            .ca_file
            .as_ref()
            .is_none_or(|path| path.is_file() || !path.exists());
        if self.tls.is_some() && is_readable {
            self.load_authorities()?;
        }
        Ok(())
    }

    fn load_authorities(&mut self) -> anyhow::Result<Arc<ClientConfig>> {
        let config = match &self.request.ca_file {
            _ if self.request.takes_any_certificate => unverified::tls_config()?,
            Some(path) => {
                let pem = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
                tls_config(Some((path, &pem)))?
            }
            None => tls_config(None)?,
        };
        Ok(self.tls.insert(Arc::new(config)).clone())
    }

    /// Runs the check, which passes if the last response, after any redirects, is 2xx.
    pub(super) async fn run(&mut self) -> anyhow::Result<()> {
        // A file of authorities is read for every check, so that a rotation needs no signal. The system's authorities
        // are too many to read that often.
        if self.request.ca_file.is_some() {
            let _ = self.reload();
        }
        let mut url = self.url.clone();
        for redirects in 0..=MAX_REDIRECTS {
            match self.step(&url).await {
                Ok(None) => return Ok(()),
                Ok(Some(next)) => url = next,
                Err(error) if redirects == 0 => return Err(error),
                // The query is left out, since a login page's often holds a token.
                Err(error) => bail!("{error:#}, after a redirect to {}{}", origin(&url), url.path()),
            }
        }
        bail!("more than {MAX_REDIRECTS} redirects")
    }

    /// Sends one request. Returns `None` if it passed, or the URL that it redirects to.
    async fn step(&mut self, url: &Uri) -> anyhow::Result<Option<Uri>> {
        self.last_status = None;
        let response = self.send(url).await?;
        self.last_status = Some(response.status);
        if response.status.is_success() {
            return Ok(None);
        }
        match response.headers.get(header::LOCATION) {
            Some(location) if response.status.is_redirection() => {
                let next = resolve(url, &String::from_utf8_lossy(location.as_bytes()));
                next.map(Some)
                    .with_context(|| format!("{}, to a location that cannot be followed", response.status))
            }
            _ => bail!("{}", response.status),
        }
    }

    /// Builds the request for `url`. One that follows a redirect is a GET.
    fn request_for(&self, url: &Uri) -> anyhow::Result<Request<Full<Bytes>>> {
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut request = Request::get(format!("{}{query}", url.path()))
            .header(header::HOST, url.authority().map_or("", |authority| authority.as_str()))
            .header(header::CONNECTION, "close")
            .body(Full::default())?;
        if origin(url) == origin(&self.url) {
            request.headers_mut().extend(self.request.headers.clone());
        }
        if *url == self.url {
            *request.method_mut() = self.request.method.clone();
            *request.body_mut() = self.request.body.clone().into();
        }
        Ok(request)
    }

    async fn send(&mut self, url: &Uri) -> anyhow::Result<Parts> {
        let request = self.request_for(url)?;
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = url.port_u16().unwrap_or(if is_https(url) { 443 } else { 80 });
        let stream = TcpStream::connect((host, port)).await?;
        if !is_https(url) {
            return exchange(stream, request).await;
        }
        let name = match &self.request.server_name {
            Some(name) if url.host() == self.url.host() => name.clone(),
            _ => ServerName::try_from(host.to_owned())?,
        };
        let config = match &self.tls {
            Some(config) => config.clone(),
            None => self.load_authorities()?,
        };
        let stream = TlsConnector::from(config).connect(name, stream).await;
        exchange(
            stream.context("TLS failed (see --check-ca and --check-server-name)")?,
            request,
        )
        .await
    }
}

/// Sends `request` over `stream`, and returns the head of the response.
async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Full<Bytes>>,
) -> anyhow::Result<Parts> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    Ok(sender.send_request(request).await?.into_parts().0)
}

fn origin(url: &Uri) -> String {
    format!(
        "{}://{}",
        url.scheme_str().unwrap_or_default(),
        url.authority().map_or("", |authority| authority.as_str())
    )
}

/// Returns the URL that a `Location` header names, which may be relative to `base`.
fn resolve(base: &Uri, location: &str) -> Option<Uri> {
    let (path, suffix) = location.split_at(location.find(['?', '#']).unwrap_or(location.len()));
    if path.split('/').next()?.contains(':') {
        return parse_url(location).ok();
    }
    if path.starts_with("//") {
        return parse_url(&format!("{}:{location}", base.scheme_str()?)).ok();
    }
    let path = if path.is_empty() {
        base.path().to_owned()
    } else if path.starts_with('/') {
        path.to_owned()
    } else {
        format!("{}/{path}", base.path().rsplit_once('/')?.0)
    };
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        segments.push("");
    }
    parse_url(&format!("{}/{}{suffix}", origin(base), segments.join("/"))).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_resolved_against_the_url_that_sent_it() {
        let base = parse_url("https://h:8443/a/b/health?x=1").unwrap();
        for (location, expected) in [
            ("http://other/up", "http://other/up"),
            ("//other/up", "https://other/up"),
            ("/up?next=http://x/../y#top", "https://h:8443/up?next=http://x/../y"),
            ("up/", "https://h:8443/a/b/up/"),
            ("./../up", "https://h:8443/a/up"),
            ("../../../..", "https://h:8443/"),
            ("?y=2", "https://h:8443/a/b/health?y=2"),
        ] {
            assert_eq!(resolve(&base, location).unwrap().to_string(), expected);
        }
        for location in ["ftp://h/", "mailto:a@b", "http://user:password@h/", "http://h:99999/"] {
            assert_eq!(resolve(&base, location), None);
        }
    }
}
