//! Serves a folder on loopback, with listings, as a package index does.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub enum Answer {
    Normally,
    /// Normally, and lets the client keep the answer for a day.
    WithMaxAge,
    Status(u16),
    /// Keeps the connection open and says nothing, until the client gives up.
    Hang,
    /// Announces the whole body and sends half.
    CutShort,
}

/// Gets the request's line and headers.
type Policy = Box<dyn Fn(&str) -> Answer + Send>;

pub struct Server {
    /// With no slash at its end.
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
    policy: Arc<Mutex<Policy>>,
}

impl Server {
    pub fn of(folder: PathBuf) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Server {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
            policy: Arc::new(Mutex::new(Box::new(|_| Answer::Normally))),
        };
        let (requests, policy) = (server.requests.clone(), server.policy.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (folder, requests, policy) = (folder.clone(), requests.clone(), policy.clone());
                std::thread::spawn(move || {
                    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                    let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                    let answer = policy.lock().unwrap()(&head);
                    requests.lock().unwrap().push(head.clone());
                    let _ = respond(stream, &folder, &head, answer);
                });
            }
        });
        server
    }

    pub fn answer(&self, policy: impl Fn(&str) -> Answer + Send + 'static) {
        *self.policy.lock().unwrap() = Box::new(policy);
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn respond(mut stream: TcpStream, folder: &Path, head: &str, answer: Answer) -> std::io::Result<()> {
    let target = head.split(' ').nth(1).unwrap_or("/");
    // A client that takes this server for its proxy sends the whole URL.
    let target = target.strip_prefix("http://").map_or(target, |rest| &rest[rest.find('/').unwrap_or(0)..]);
    let target = percent_encoding::percent_decode_str(target).decode_utf8_lossy();
    let path = folder.join(target.trim_start_matches('/'));
    let page = path.join("index.html");
    let (status, kind, body) = match answer {
        Answer::Hang => return std::io::copy(&mut stream, &mut std::io::sink()).map(drop),
        Answer::Status(status) => (status, "text/plain", Vec::new()),
        _ if page.is_file() => (200, "text/html", std::fs::read(&page)?),
        _ if path.is_dir() => (200, "text/html", listing(&path).into_bytes()),
        _ if path.is_file() => (200, "application/octet-stream", std::fs::read(&path)?),
        _ => (404, "text/plain", Vec::new()),
    };
    let caching = if matches!(answer, Answer::WithMaxAge) { "Cache-Control: max-age=86400\r\n" } else { "" };
    write!(
        stream,
        "HTTP/1.1 {status} X\r\n{caching}Content-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    )?;
    let sent = match answer {
        _ if head.starts_with("HEAD") => 0,
        Answer::CutShort => body.len() / 2,
        _ => body.len(),
    };
    stream.write_all(&body[..sent])
}

fn listing(folder: &Path) -> String {
    let names =
        std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.map(|name| format!("<a href=\"{}\">{name}</a>\n", name.replace('+', "%2B"))).collect()
}
