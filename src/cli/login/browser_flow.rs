//! The interactive part of the OAuth authorization code flow. The browser's redirect reaches a loopback listener or,
//! if the browser is on another machine, the user pastes its URL.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context as _;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use url::Url;

use crate::cli::output;
use crate::launch::OAuthSettings;
use crate::os;
use crate::store::logins::{Login, LoginKey};
use crate::upstream::oauth::PendingLogin;

const LOGIN_TIMEOUT: Duration = Duration::from_mins(10);
/// How long the listener gets to write the final page, before the runtime stops.
const PAGE_WRITE_DELAY: Duration = Duration::from_millis(50);

struct OAuthCallback {
    url: Url,
    /// Receives the text of the page that the browser shows. `None` for a pasted URL.
    page_sender: Option<oneshot::Sender<&'static str>>,
}

pub(super) async fn run_authorization_flow(
    settings: &OAuthSettings,
    key: LoginKey,
    previous_issuer: Option<&str>,
    should_open_browser: bool,
) -> anyhow::Result<Login> {
    let port = settings.oauth.callback_port.unwrap_or(0);
    let listener = TcpListener::bind(("127.0.0.1", port))
        .await
        .with_context(|| format!("cannot listen on port {port}; change `oauth.callback_port`"))?;
    let redirect_url = Url::parse(&format!("http://{}/callback", listener.local_addr()?))?;
    output::print_notice("Looking for its authorization server…");
    let pending_login = PendingLogin::begin_login(settings, redirect_url.as_str(), previous_issuer).await?;

    let (callback_sender, mut callbacks) = mpsc::unbounded_channel();
    tokio::spawn(accept_callbacks(listener, redirect_url, callback_sender.clone()));
    let authorization_url = pending_login.get_authorization_url();
    output::print_notice(format!("Log in at this address:\n\n  {authorization_url}\n"));
    let is_browser_open = should_open_browser && os::open_in_browser(authorization_url);
    if !is_browser_open {
        output::print_notice(
            "If the browser is on another machine, it ends at a page that does not load. Paste that page's address \
             here.",
        );
    }
    std::thread::spawn(move || read_pasted_urls(&callback_sender));

    let callback =
        tokio::time::timeout(LOGIN_TIMEOUT, wait_for_callback(&pending_login, &mut callbacks)).await;
    let callback =
        callback.ok().flatten().context("the browser did not come back within 10 minutes; try again")?;
    let result = pending_login.complete_login(&callback.url, key).await;
    if let Some(page_sender) = callback.page_sender {
        let _ = page_sender.send(match result {
            Ok(_) => "You are logged in, and can close this tab.",
            Err(_) => "The login failed; the terminal says why.",
        });
        tokio::time::sleep(PAGE_WRITE_DELAY).await;
    }
    result
}

/// Returns the first callback that belongs to `pending_login`, and rejects the others.
async fn wait_for_callback(
    pending_login: &PendingLogin,
    callbacks: &mut mpsc::UnboundedReceiver<OAuthCallback>,
) -> Option<OAuthCallback> {
    while let Some(callback) = callbacks.recv().await {
        if pending_login.matches_callback(&callback.url) {
            return Some(callback);
        }
        match callback.page_sender {
            Some(page_sender) => drop(page_sender.send("This is not the login that mcphub is waiting for.")),
            None => output::print_notice(
                "That address is not from this login; paste the one that the browser ended at.",
            ),
        }
    }
    None
}

fn read_pasted_urls(callback_sender: &mpsc::UnboundedSender<OAuthCallback>) {
    for line in std::io::stdin().lines().map_while(Result::ok).filter(|line| !line.trim().is_empty()) {
        match line.trim().parse() {
            Ok(url) => drop(callback_sender.send(OAuthCallback { url, page_sender: None })),
            Err(_) => output::print_notice("Paste the whole address, from http:// on."),
        }
    }
}

async fn accept_callbacks(
    listener: TcpListener,
    redirect_url: Url,
    callback_sender: mpsc::UnboundedSender<OAuthCallback>,
) {
    while let Ok((stream, _)) = listener.accept().await {
        let redirect_url = redirect_url.clone();
        let callback_sender = callback_sender.clone();
        let service = service_fn(move |request: http::Request<_>| {
            let mut url = redirect_url.clone();
            url.set_query(request.uri().query());
            let (page_sender, page_receiver) = oneshot::channel();
            let _ = callback_sender.send(OAuthCallback { url, page_sender: Some(page_sender) });
            async {
                let page_text = page_receiver.await.unwrap_or_default();
                Ok::<_, Infallible>(http::Response::new(Full::new(page_text.as_bytes())))
            }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
