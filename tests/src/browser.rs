//! Chromium or Firefox, driven through WebDriver as a user would drive it.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Http, Process, free_address, until_ok};

/// WebDriver's characters for keys.
pub mod key {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";
    pub const END: &str = "\u{e010}";
    pub const RIGHT: &str = "\u{e014}";
    pub const DOWN: &str = "\u{e015}";
    /// Control stays down until the end of the call to `press`.
    pub const CONTROL: &str = "\u{e009}";
}

/// A headless browser with one tab. Dropping it ends the browser.
pub struct Browser {
    driver: Http,
    session: String,
    _process: Process,
    _profile: TempDir,
}

impl Browser {
    /// Opens `url` in Chromium.
    pub async fn open(url: &str) -> Self {
        // Nothing listens at the proxy, so no request can leave loopback.
        let proxy = format!("--proxy-server={}", free_address());
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--window-size=1280,900",
            &proxy,
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ];
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        Self::start("chromedriver", "successfully on port ", wanted, url).await
    }

    /// Opens `url` in Firefox.
    pub async fn open_firefox(url: &str) -> Self {
        // Nothing listens at the proxy, so no request can leave loopback.
        let nowhere = free_address().to_string();
        let proxy = json!({"proxyType": "manual", "httpProxy": nowhere, "sslProxy": nowhere});
        let options = json!({"args": ["-headless", "--width=1280", "--height=900"]});
        let wanted = json!({"moz:firefoxOptions": options, "proxy": proxy});
        Self::start("geckodriver", "Listening on 127.0.0.1:", wanted, url).await
    }

    /// Starts the WebDriver server `program`, which prints its port after `before_port`.
    async fn start(program: &str, before_port: &str, wanted: Value, url: &str) -> Self {
        let profile = TempDir::new().unwrap();
        // It listens only on 127.0.0.1, which all test processes share, so the system chooses its port.
        let process = Process::start(Command::new(program).arg("--port=0").env("TMPDIR", profile.path()));
        let port = until_ok("the driver listens", async || {
            let output = process.stdout();
            let port = output
                .split_once(before_port)
                .and_then(|(_, rest)| rest.split_once(['.', '\n'])?.0.parse().ok());
            port.ok_or(output)
        });
        let driver = Http::new(([127, 0, 0, 1], port.await).into());
        let started = driver
            .post("/session", json!({"capabilities": {"alwaysMatch": wanted}}))
            .await
            .text;
        let id = serde_json::from_str::<Value>(&started).unwrap()["value"]["sessionId"].take();
        let session = format!(
            "/session/{}",
            id.as_str().unwrap_or_else(|| panic!("no browser: {started}"))
        );
        let browser = Self {
            driver,
            session,
            _process: process,
            _profile: profile,
        };
        browser.go(url).await;
        browser
    }

    async fn command(&self, path: &str, body: Value) -> Result<Value, String> {
        let reply = self.driver.post(&format!("{}/{path}", self.session), body).await;
        if reply.status == 200 {
            Ok(serde_json::from_str::<Value>(&reply.text).unwrap()["value"].take())
        } else {
            Err(reply.text)
        }
    }

    pub async fn go(&self, url: &str) {
        self.command("url", json!({"url": url})).await.unwrap();
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.command(
            "execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
        .await
        .unwrap()
    }

    /// Returns the visible text of each element that matches, with each run of whitespace as one space.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!(
            "[...document.querySelectorAll({})].map(element => element.innerText)",
            json!(selector)
        );
        let texts: Vec<String> = serde_json::from_value(self.evaluate(&all).await).unwrap();
        texts
            .iter()
            .map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect()
    }

    /// Waits until an element that matches has `text` in it.
    pub async fn shows(&self, selector: &str, text: &str) {
        until_ok(&format!("{selector} shows {text:?}"), async || {
            let is_shown = self.texts(selector).await.iter().any(|shown| shown.contains(text));
            if is_shown {
                Ok(())
            } else {
                Err(self.texts("body").await)
            }
        })
        .await;
    }

    /// Clicks the link or button with this text, once there is one.
    pub async fn click(&self, text: &str) {
        until_ok(&format!("{text} is clicked"), async || {
            let found = self.find(text).await?;
            let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            self.command(&format!("element/{id}/click"), json!({})).await
        })
        .await;
    }

    pub async fn double_click(&self, text: &str) {
        until_ok(&format!("{text} is clicked twice"), async || {
            let aim = json!({"type": "pointerMove", "origin": self.find(text).await?, "x": 0, "y": 0});
            let [down, up] = ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
            let mouse = json!({"type": "pointer", "id": "mouse", "actions": [aim, down, up, down, up]});
            self.command("actions", json!({"actions": [mouse]})).await
        })
        .await;
    }

    /// Finds the link or button with this text. While a dialog is open, only its own count.
    async fn find(&self, text: &str) -> Result<Value, String> {
        let is_control = "self::a or self::button or self::strong";
        let path = format!("//*[{is_control}][normalize-space(.)='{text}'][ancestor::dialog or not(//dialog)]");
        self.command("element", json!({"using": "xpath", "value": path})).await
    }

    /// Gives Chromium's page this width, as on a phone.
    pub async fn narrow_to(&self, width: u32) {
        let metrics = json!({"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics});
        self.command("goog/cdp/execute", command).await.unwrap();
    }

    /// Hides the tab, as another tab or a minimized window does.
    pub async fn hide(&self) {
        self.command("window/minimize", json!({})).await.unwrap();
        assert_eq!(self.evaluate("document.hidden").await, true);
    }

    pub async fn unhide(&self) {
        self.command("window/rect", json!({"width": 1280, "height": 900}))
            .await
            .unwrap();
    }

    /// Types into whatever has the focus.
    pub async fn press(&self, keys: &[&str]) {
        let mut actions = Vec::new();
        for key in keys.concat().chars().map(String::from) {
            actions.push(json!({"type": "keyDown", "value": key}));
            if key != key::CONTROL {
                actions.push(json!({"type": "keyUp", "value": key}));
            }
        }
        actions.push(json!({"type": "keyUp", "value": key::CONTROL}));
        self.command(
            "actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]}),
        )
        .await
        .unwrap();
    }

    /// Asserts that no script has thrown, and that nothing has broken the content security policy.
    pub async fn has_no_errors(&self) {
        let log = self.command("se/log", json!({"type": "browser"})).await.unwrap();
        let errors: Vec<_> = log
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["source"] != "network")
            .collect();
        assert!(errors.is_empty(), "{errors:#?}");
    }
}
