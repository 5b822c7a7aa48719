//! Reaches an engine through the user's own `ssh`, as a socket in a private folder.
//!
//! One login forwards the engine's socket and carries every call. Where the server forbids that, each
//! call runs `docker system dial-stdio`, as the `docker` command does.

use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

const FIND_SOCKET: &str = "docker context inspect --format '{{.Endpoints.docker.Host}}'";
const USUAL_SOCKET: &str = "/var/run/docker.sock";
const READY: &str = "gfxmatrix-tunnel";

#[derive(Debug, PartialEq)]
pub struct Address {
    /// The arguments that name the login.
    login: Vec<String>,
    socket: Option<String>,
}

impl Address {
    /// `ssh://[USER@]HOST[:PORT][/SOCKET]`
    pub fn parse(text: &str) -> Result<Address> {
        let url = url::Url::parse(text)?;
        let decoded = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let host = url.host_str().context("it names no host")?.trim_matches(['[', ']']);
        let user = decoded(url.username());
        if url.password().is_some() {
            bail!("ssh takes a key, not a password");
        }
        if host.starts_with('-') || user.starts_with('-') || url.path().contains(':') {
            bail!("it is not of the form ssh://USER@HOST:PORT/SOCKET");
        }
        let mut login = Vec::new();
        login.extend(url.port().into_iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
        login.extend(Some(user).filter(|user| !user.is_empty()).into_iter().flat_map(|u| ["-l".into(), u]));
        login.extend(["--".to_owned(), host.to_owned()]);
        Ok(Address { login, socket: Some(decoded(url.path())).filter(|path| path.len() > 1) })
    }
}

pub struct Tunnel {
    address: Address,
    patience: Duration,
    folder: tempfile::TempDir,
    /// Null where each call has a login of its own.
    forwarder: Mutex<Option<Child>>,
}

impl Tunnel {
    pub async fn open(address: &str, patience: Duration) -> Result<Arc<Tunnel>> {
        let private = std::fs::Permissions::from_mode(0o700);
        // Not under TMPDIR, since a socket's path has room for only about 100 bytes.
        let folder = tempfile::Builder::new().prefix("gfxmatrix-").permissions(private).tempdir_in("/tmp")?;
        let mut tunnel =
            Tunnel { address: Address::parse(address)?, patience, folder, forwarder: Mutex::default() };
        let named_socket = tunnel.address.socket.clone();
        let opened = tokio::time::timeout(patience * 2, async {
            if named_socket.is_none() {
                tunnel.address.socket = Some(tunnel.find_socket().await?);
            }
            let forwarder = tunnel.forward().await?;
            anyhow::Ok(tunnel.carries_a_ping().await.then_some(forwarder).filter(|child| child.is_some()))
        });
        let forwarder = opened.await.map_err(|_| anyhow!("ssh did not get through in time"))??.flatten();
        if forwarder.is_some() {
            tunnel.forwarder = Mutex::new(forwarder);
            return Ok(Arc::new(tunnel));
        }
        tunnel.address.socket = named_socket;
        let _ = std::fs::remove_file(tunnel.socket());
        let (listener, tunnel) = (UnixListener::bind(tunnel.socket())?, Arc::new(tunnel));
        tokio::spawn(Arc::clone(&tunnel).dial_for_each(listener));
        Ok(tunnel)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("engine.sock")
    }

    /// Logs in again, if the connection has ended.
    pub async fn connect(&self) -> Result<()> {
        let mut forwarder = self.forwarder.lock().await;
        if forwarder.as_mut().is_some_and(|ssh| !matches!(ssh.try_wait(), Ok(None))) {
            let again = tokio::time::timeout(self.patience * 2, self.forward()).await??;
            *forwarder = Some(again.context("the server ran another command")?);
        }
        Ok(())
    }

    fn ssh(&self, options: &[String], remote_command: &str) -> Command {
        let seconds = self.patience.as_secs().max(3);
        let mut ssh = Command::new("ssh");
        // A shared master connection would keep the forwarding after we have gone.
        ssh.args(["-T", "-oBatchMode=yes", "-oControlPath=none", "-oRemoteCommand=none"]);
        ssh.args(["-oServerAliveCountMax=3", "-oStreamLocalBindUnlink=yes"]);
        ssh.args([format!("-oConnectTimeout={seconds}"), format!("-oServerAliveInterval={}", seconds / 3)]);
        ssh.args(options).args(&self.address.login).arg(remote_command);
        // Out of reach of Ctrl-C, after which there are still containers to remove.
        ssh.process_group(0).kill_on_drop(true);
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        ssh
    }

    /// The socket that `docker` uses on that host, which for a rootless engine is not the usual one.
    async fn find_socket(&self) -> Result<String> {
        let ssh = self.ssh(&[], FIND_SOCKET).spawn().context("cannot start ssh")?;
        let said = complain(ssh.wait_with_output().await?)?;
        let socket = said.lines().find_map(|line| line.trim().strip_prefix("unix://"));
        Ok(socket.unwrap_or(USUAL_SOCKET).to_owned())
    }

    /// Null if the server runs a command of its own choice.
    async fn forward(&self) -> Result<Option<Child>> {
        let there = self.address.socket.as_deref().unwrap_or(USUAL_SOCKET);
        let forwarding = [format!("-L{}:{there}", self.socket().display())];
        // `cat` ends with its input, and so the login ends with the harness, however that dies.
        let mut ssh = self.ssh(&forwarding, "cat").spawn().context("cannot start ssh")?;
        let (input, output) = ssh.stdin.as_mut().zip(ssh.stdout.as_mut()).context("ssh has no streams")?;
        let _ = input.write_all(format!("{READY}\n\n").as_bytes()).await;
        let mut lines = BufReader::new(output).lines();
        while let Some(line) = lines.next_line().await? {
            if line.ends_with(READY) {
                let mut noise = ssh.stderr.take().context("ssh has no streams")?;
                tokio::spawn(async move { tokio::io::copy(&mut noise, &mut tokio::io::sink()).await });
                return Ok(Some(ssh));
            }
        }
        complain(ssh.wait_with_output().await?).map(|_| None)
    }

    async fn carries_a_ping(&self) -> bool {
        let Ok(mut stream) = UnixStream::connect(self.socket()).await else { return false };
        stream.write_all(b"GET /_ping HTTP/1.0\r\n\r\n").await.is_ok() && stream.read_u8().await.is_ok()
    }

    async fn dial_for_each(self: Arc<Tunnel>, listener: UnixListener) {
        let host = self.address.socket.as_ref().map(|socket| format!("--host=unix://{socket}"));
        let words = ["docker"].into_iter().chain(host.as_deref()).chain(["system", "dial-stdio"]);
        let dial = crate::util::shell_words::join(words);
        while let Ok((stream, _)) = listener.accept().await {
            let start = || {
                let stream = stream.into_std()?;
                stream.set_nonblocking(false)?;
                let (input, output) = (OwnedFd::from(stream.try_clone()?), OwnedFd::from(stream));
                self.ssh(&[], &dial).stdin(input).stdout(output).stderr(Stdio::null()).spawn()
            };
            // If ssh cannot start, the caller sees its connection close.
            if let Ok(mut ssh) = start() {
                tokio::spawn(async move { ssh.wait().await });
            }
        }
    }
}

/// What the remote command printed; an error if ssh itself failed.
fn complain(ended: std::process::Output) -> Result<String> {
    if ended.status.code().is_none_or(|code| code == 255) {
        bail!("{}", String::from_utf8_lossy(&ended.stderr).trim().lines().last().unwrap_or("ssh failed"));
    }
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_becomes_arguments_and_never_options() {
        let address = Address::parse("ssh://ci%40corp@[::1]:2222/run/podman/podman.sock").unwrap();
        assert_eq!(address.login, ["-p", "2222", "-l", "ci@corp", "--", "::1"]);
        assert_eq!(address.socket.unwrap(), "/run/podman/podman.sock");
        assert_eq!(Address::parse("ssh://gpu1/").unwrap().socket, None);
        for bad in ["ssh://-v", "ssh://-v@gpu1", "ssh://me:pw@gpu1", "ssh://", "ssh://gpu1:port"] {
            assert!(Address::parse(bad).is_err(), "{bad}");
        }
    }
}
