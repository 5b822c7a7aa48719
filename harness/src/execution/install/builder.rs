//! Talks to the builder: one long-lived process for each image, which alone may write the cache.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::tools;
use crate::execution::index::HostSettings;
use crate::execution::protocol;
use crate::execution::protocol::builder::{
    FindMissing, FromBuilder, Greeting, Operation, Put, Python, Start, ToBuilder,
};
use crate::execution::protocol::gateway::{Question, Reply};
use crate::execution::runtime::{Base, Chunk, Launch, Lines, Process, Role, Runtime};
use crate::util::error::Hinted;
use crate::util::interrupt;
use crate::util::memo::{Memo, locked};

const OLDEST_PYTHON: u64 = 8;
/// For what involves no network and no other run's lock.
pub const QUICK: Duration = Duration::from_secs(600);

impl Python {
    /// Whether it is what a matrix means by `3.12` or `3.12.3`.
    pub fn is(&self, wanted: &str) -> bool {
        self.version.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

/// Who waits for an answer; or, once the builder has ended, why it did.
type Waiting = Arc<Mutex<Result<HashMap<u64, Sender<FromBuilder>>, String>>>;

pub struct Builder {
    pub python: Python,
    pub has_git: bool,
    /// The host's certificate authorities, as a file in the cache.
    pub certificates: Option<String>,
    pub(super) uv: Memo<String>,
    /// Each host path that has been sent, with its place in the cache.
    pub(super) uploads: Memo<String>,
    input: Mutex<Box<dyn Write + Send>>,
    waiting: Waiting,
    last_id: AtomicU64,
    _guard: Mutex<Box<dyn Send>>,
    stalled: OnceLock<()>,
}

impl Builder {
    pub fn start(runtime: &dyn Runtime, base: &Base, network: &HostSettings) -> Result<Builder> {
        let place =
            base.image.as_ref().map_or("this host".to_owned(), |image| format!("the image {}", image.name));
        let no_python = || {
            let cure =
                if base.image.is_some() { "add apt = [\"python3\"] under [install]" } else { "install it" };
            anyhow!(
                Hinted::new(format!("{place} has no python3, or one older than 3.{OLDEST_PYTHON}"))
                    .hint(cure)
            )
        };
        let check =
            format!("import sys; sys.version_info < (3, {OLDEST_PYTHON}) and sys.exit('python3: too old')");
        let argv =
            ["python3", "-I", "-c", &format!("{check}\n{}", tools::BOOTSTRAP)].map(String::from).to_vec();
        let mut process = runtime.spawn(&Launch { base, argv, role: Role::Builder }).map_err(|error| {
            let missing = error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|io| io.kind() == std::io::ErrorKind::NotFound);
            if missing { no_python() } else { error }
        })?;
        let cache = &runtime.system().cache;
        // If it has already ended, its output says why.
        let _ = process.send_line(&Start {
            tools: tools::folder(cache),
            files: &tools::FILES,
            cache,
            env: network.proxies.iter().chain(&network.uv).collect(),
            certificates: &network.certificates,
            netrc: network.netrc().as_deref(),
            images: base.derived_images(),
        });
        let (greeted, greeting) = channel();
        let waiting = Waiting::new(Mutex::new(Ok(HashMap::from([(0, greeted)]))));
        let mut builder = Builder::over(process, waiting);
        let greeting: Greeting = builder.wait(&greeting, QUICK).map_err(|error| {
            let words = format!("{error:#}");
            let lacks_python = words.contains("python3")
                && ["No such file", "too old"].iter().any(|sign| words.contains(sign));
            if lacks_python && !words.contains("Traceback") {
                no_python()
            } else {
                error.context(format!("cannot use {place}"))
            }
        })?;
        (builder.python, builder.has_git, builder.certificates) =
            (greeting.python, greeting.has_git, greeting.certificates);
        Ok(builder)
    }

    fn over(process: Process, waiting: Waiting) -> Builder {
        let Process { input, output, guard, .. } = process;
        let answers = Arc::clone(&waiting);
        std::thread::spawn(move || {
            let (mut lines, mut complaint) = (Lines::default(), Vec::new());
            while let Ok(Some(chunk)) = output.next(None) {
                match chunk {
                    Chunk::Stderr(bytes) => complaint.extend(bytes),
                    Chunk::Stdout(bytes) => {
                        for line in lines.push(&bytes).iter().filter(|line| protocol::is_message(line)) {
                            match protocol::decode(line) {
                                Ok(message) => deliver(&answers, message),
                                // Nobody can tell whose answer it was, so every call fails.
                                Err(error) => return *locked(&answers) = Err(format!("{error:#}")),
                            }
                        }
                    }
                }
            }
            let complaint = String::from_utf8_lossy(&complaint);
            *locked(&answers) =
                Err(complaint.lines().last().unwrap_or("its engine or host went away").to_owned());
        });
        Builder {
            python: Python::default(),
            has_git: false,
            certificates: None,
            uv: Memo::default(),
            uploads: Memo::default(),
            input: Mutex::new(input),
            waiting,
            last_id: AtomicU64::new(0),
            _guard: Mutex::new(guard),
            stalled: OnceLock::new(),
        }
    }

    pub fn is_alive(&self) -> bool {
        locked(&self.waiting).is_ok() && self.stalled.get().is_none()
    }

    pub fn call<O: Operation>(&self, request: &O, patience: Duration) -> Result<O::Answer> {
        self.call_hearing(request, patience, &|_| {})
    }

    /// A call during which the builder says how far it has come.
    pub fn call_hearing<O: Operation>(
        &self,
        request: &O,
        patience: Duration,
        say: &dyn Fn(&str),
    ) -> Result<O::Answer> {
        let (messages, began) = (self.send(request, &mut std::io::empty())?, Instant::now());
        loop {
            match self.next(&messages, patience.saturating_sub(began.elapsed()))? {
                FromBuilder::Progress { text, .. } => say(&text),
                message => return answer_in(message),
            }
        }
    }

    /// A call during which the builder asks questions, many at once.
    pub fn call_replying<O: Operation>(
        &self,
        request: &O,
        patience: Duration,
        reply: impl Fn(Question) -> Reply + Sync,
    ) -> Result<O::Answer> {
        let (messages, began) = (self.send(request, &mut std::io::empty())?, Instant::now());
        let reply = &reply;
        std::thread::scope(|scope| {
            loop {
                let message = self.next(&messages, patience.saturating_sub(began.elapsed()))?;
                if matches!(message, FromBuilder::Progress { .. }) {
                    continue;
                }
                let FromBuilder::Question { number, question, .. } = message else {
                    return answer_in(message);
                };
                scope.spawn(move || {
                    let line: ToBuilder<()> = ToBuilder::Reply { number, reply: reply(question) };
                    // A builder that cannot be reached fails the call itself.
                    let _ = self.write(&line, &mut std::io::empty());
                });
            }
        })
    }

    pub fn lacks(&self, path: &str) -> Result<bool> {
        Ok(!self.call(&FindMissing { paths: vec![path] }, QUICK)?.is_empty())
    }

    /// Stores `size` bytes of `content` at `path`, in the cache.
    pub fn put(&self, path: &str, size: u64, content: &mut dyn Read) -> Result<()> {
        // A file that shrinks meanwhile must still fill its place in the stream.
        let mut exactly = content.chain(std::io::repeat(0)).take(size);
        self.wait(&self.send(&Put { path, size }, &mut exactly)?, QUICK)
    }

    fn send<O: Operation>(&self, request: &O, payload: &mut dyn Read) -> Result<Receiver<FromBuilder>> {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let (sender, answer) = channel();
        locked(&self.waiting).as_mut().map_err(|why| ended(why))?.insert(id, sender);
        self.write(&ToBuilder::Call { request_id: id, operation: O::NAME, arguments: request }, payload)?;
        Ok(answer)
    }

    fn write(&self, message: &impl Serialize, payload: &mut dyn Read) -> Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        let mut request = std::io::BufReader::with_capacity(1 << 20, line.as_bytes().chain(payload));
        let mut input = locked(&self.input);
        let sent = std::io::copy(&mut request, &mut *input).and_then(|_| input.flush());
        sent.inspect_err(|_| _ = self.stalled.set(())).context("cannot reach the install process")
    }

    fn wait<T: Serialize + DeserializeOwned>(
        &self,
        answer: &Receiver<FromBuilder>,
        patience: Duration,
    ) -> Result<T> {
        answer_in(self.next(answer, patience)?)
    }

    fn next(&self, messages: &Receiver<FromBuilder>, patience: Duration) -> Result<FromBuilder> {
        let wait_on = |error| match error {
            RecvTimeoutError::Timeout if interrupt::is_catching_up() => {
                messages.recv_timeout(interrupt::CATCHING_UP)
            }
            error => Err(error),
        };
        messages.recv_timeout(patience).or_else(wait_on).map_err(|error| match error {
            RecvTimeoutError::Disconnected => {
                ended(locked(&self.waiting).as_ref().err().map_or("", |why| why))
            }
            RecvTimeoutError::Timeout => {
                let _ = self.stalled.set(());
                anyhow!("the install process did not answer within {}", humantime::format_duration(patience))
            }
        })
    }
}

fn answer_in<T: Serialize + DeserializeOwned>(message: FromBuilder) -> Result<T> {
    match message {
        FromBuilder::Answer { answer, .. } => protocol::decode_value(&answer),
        FromBuilder::Error { message, .. } => bail!("{message}"),
        FromBuilder::Question { .. } | FromBuilder::Progress { .. } => {
            bail!("the install process spoke out of turn")
        }
    }
}

fn deliver(waiting: &Waiting, message: FromBuilder) {
    let asker = locked(waiting).as_mut().ok().and_then(|askers| match &message {
        FromBuilder::Answer { request_id, .. } | FromBuilder::Error { request_id, .. } => {
            askers.remove(request_id)
        }
        FromBuilder::Question { request_id, .. } | FromBuilder::Progress { request_id, .. } => {
            askers.get(request_id).cloned()
        }
    });
    // An asker that ran out of patience has gone.
    let _ = asker.map(|asker| asker.send(message));
}

fn ended(why: &str) -> anyhow::Error {
    anyhow!("the install process ended: {why}")
}
