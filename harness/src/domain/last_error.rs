//! Finds the error on which a program ended, and whether that tells of the host or the network.
//!
//! Output is read from its end. Lines that only pass a failure on are stepped over, and the first that
//! speaks for itself decides. Whatever stands before that line, the program survived.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::domain::marker::{self, Marker};
use crate::util::text::{ascii_regex, strip_colour};

/// What failed around a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// Its disk or memory.
    Host,
    /// The way to other machines, or a server that says it is overloaded.
    Network,
    /// A server that refused or broke, and that may be the program's own.
    Server,
}

macro_rules! patterns {
    ($($(#[$doc:meta])* $name:ident = $($part:literal)|+;)*) => {
        $($(#[$doc])* static $name: LazyLock<Regex> = LazyLock::new(|| ascii_regex(&[$($part),+].join("|")));)*
    };
}

patterns! {
    HOST = r"(?:: |\] )(?:No space left on device|Disk quota exceeded|Cannot allocate memory)"
        | r"Killed signal terminated program|unable to execute command: Killed|^Killed$"
        | r"^E: You don.t have enough free space|died with <Signals.SIGKILL";
    NETWORK = r"(?i:(?:could not|couldn.t|unable to) resolve (?:host|proxy))|Temporary failure (?:in name resolution|resolving)"
        | r"Name or service not known|No address associated with hostname|NameResolutionError|dns error"
        | r"Network is unreachable|No route to host|CERTIFICATE_VERIFY_FAILED|SSL certificate problem"
        | r"(?i:certificate verif(?:y|ication) failed)|invalid peer certificate|cannot verify \S+ certificate"
        | r"\bProxyError\b|CONNECT tunnel failed|Tunnel connection failed|status_code: (?:5|6|60)\b"
        | r"(?:HTTP Error|returned error:|ERROR|HTTP error) (?:50[234]|429|407)\b|\b(?:50[234] Server|429 Client) Error"
        | r"\b(?:502 Bad Gateway|503 Service Unavailable|504 Gateway Time|429 Too Many Requests)";
    SERVER = r"Connection (?:refused|reset|timed out)|(?i:(?:failed|could not|couldn.t|unable) (?:to )?connect to)"
        | r"^curl: \((?:7|16|18|28|35|52|55|56|92)\)|status_code: (?:7|28|35|56)\b|Max retries exceeded"
        | r"(?:HTTP Error|returned error:|ERROR|HTTP error) (?:5\d\d|40[138])\b|\b(?:5\d\d Server|40[138] Client) Error"
        | r"\b(?:401 Unauthorized|403 Forbidden)|HTTP status server error|error sending request|Request failed after"
        | r"\b(?:RemoteDisconnected|IncompleteRead|ContentTooShortError|ChunkedEncodingError|ConnectError)\b"
        | r"\b(?:Read|Connect)Timeout|urlopen error (?:\S+ )*timed out|^(?:socket\.timeout|TimeoutError): (?:The read operation )?timed out$"
        | r"^E: Failed to fetch|^fatal: (?:early EOF|Authentication failed|could not read Username)|RPC failed;"
        | r"Permission denied \(publickey|Host key verification failed";
    /// The software's own complaint, whatever words it quotes.
    OWN_ERROR = r"^\S+:\d+(?::\d+)?: (?:fatal )?error\b|^(?:E +|FAILED \S+ - )?(?:AssertionError|assert )";
    /// Not the reason for an end, whatever it says.
    ASIDE = r"^\s*\d*\s*\|(?: |$)|^\s*(?:\[[^\]]*\]:? *)*(?:\[(?:INFO|DEBUG|WARN\w*|[WI]\d* [^\]]*|notice)\]|(?i:warn(?:ing)?|info|note)\b|W: )"
        | r"^\S+:\d+(?::\d+)?: (?:\w*[Ww]arning|note):";
    /// Says that something else failed.
    RELAY = r"^(?:g?make(?:\[\d+\])?: |ninja: build stopped|FAILED: |compilation terminated|hint: |\(use `)"
        | r"^(?:subprocess\.)?CalledProcessError|^error: command .* failed|^\S+: error: .* command failed due to signal"
        | r"^(?:CMake Error|Call Stack|-- Configuring incomplete|\*\*\* CMake \w+ failed)"
        | r"^(?:tar|gzip|xz|bzip2): .*(?:unexpected end|Child returned|not recoverable|not look like a tar|format not recognized|Exiting with)"
        | r"^fatal: (?:Could not read from remote|clone of|fetch-pack|index-pack|the remote end)|^Failed to clone"
        | r"^Please make sure you have the correct access|^and the repository exists|^E: Unable to fetch some"
        | r"^(?:curl failed to verify|establish a secure connection|how to fix it|More details here|To connect to \S+ insecurely|Giving up\.)"
        | r"^For more information check: |^=* ?\d+ (?:failed|error).* in [\d.]+s|^Traceback \(most recent";
    /// What an installer says when it could not read its index, and also when the index lacks a package.
    NOT_LISTED = r"^ERROR: No matching distribution|^E: (?:Unable to locate package|Couldn.t find any package)"
        | r"^E: (?:Package .* has no installation candidate|(?:Version|Release) .* was not found)";
    UNREAD_INDEX = r"^(?:[WE]: (?:Failed to fetch|Some index files failed|The repository|Release file)|Could not fetch URL)"
        | r"^WARNING: Retrying \(Retry\(total=0";
    QUOTED = r#"(?:^|\W)(?:"[^"]*"|'[^']*')"#;
    ADDRESS = r#"(?:https?://|host='|connect to )([\w.-]+)"#;
}

/// The line on which `output` ends, if it tells of an outage.
pub fn outage(output: &str) -> Option<(Outage, String)> {
    let output = strip_colour(output);
    let lines: Vec<&str> =
        output.split(['\n', '\r']).map(str::trim_end).filter(|line| !line.is_empty()).collect();
    for (at, line) in lines.iter().enumerate().rev() {
        let before = &lines[..at];
        let text = match marker::messages_within(line).last().map(Marker::parse) {
            Some(Some(Marker::Failure(text))) => text,
            Some(Some(Marker::Stage(_) | Marker::UnnamedStage)) => return None,
            Some(_) => continue,
            None => line.trim_start(),
        };
        let is_indented = line.starts_with([' ', '\t']);
        if ASIDE.is_match(line) || (is_indented && before.last().is_some_and(|above| is_frame(above))) {
            continue;
        }
        match outage_in(text) {
            Some(outage) if outage == Outage::Host || !OWN_ERROR.is_match(text) => {
                return Some((outage, text.to_owned()));
            }
            _ if OWN_ERROR.is_match(text) => return None,
            _ if NOT_LISTED.is_match(text) => {
                let unread = before.iter().rfind(|line| UNREAD_INDEX.is_match(line))?;
                return Some((Outage::Network, unread.to_string()));
            }
            _ if is_indented || RELAY.is_match(text) || is_chain(text) || has_direct_cause(before) => {}
            _ => return None,
        }
    }
    None
}

/// The log without the failures of the network that its program went on from.
pub fn without_survived_outages(log: &str) -> Cow<'_, str> {
    let is_outage = |line: &str| outage_in(line) == Some(Outage::Network);
    if !NETWORK.is_match(log) || outage(log).is_some() {
        return Cow::Borrowed(log);
    }
    let is_kept = |line: &&str| !is_outage(line) || OWN_ERROR.is_match(line) || line.contains(marker::TAG);
    log.split_inclusive('\n').filter(is_kept).collect()
}

/// Whether a line gives the address of a machine other than this one.
pub fn names_another_machine(line: &str) -> bool {
    let is_remote = |host: &str| host.contains('.') && !host.starts_with("127.") && host != "0.0.0.0";
    ADDRESS.captures_iter(line).any(|found| is_remote(&found[1]))
}

fn outage_in(line: &str) -> Option<Outage> {
    let kinds = [(&HOST, Outage::Host), (&NETWORK, Outage::Network), (&SERVER, Outage::Server)];
    let first_in = |text: &str| kinds.iter().find(|(sign, _)| sign.is_match(text)).map(|(_, outage)| *outage);
    // Quoted words alone are no sign, but they may make one more exact.
    let is_said =
        first_in(&QUOTED.replace_all(line, " ")).is_some() || line.contains("Error: Server error '");
    first_in(line).filter(|_| is_said)
}

fn is_frame(line: &str) -> bool {
    line.trim_start().starts_with("File \"")
}

fn is_chain(line: &str) -> bool {
    line.starts_with("The above exception was the direct cause")
}

/// Whether the traceback with which `before` ends was raised from another.
fn has_direct_cause(before: &[&str]) -> bool {
    let mut heads = before.iter().rev().filter(|line| !line.starts_with(' '));
    heads.next().is_some_and(|head| head.starts_with("Traceback"))
        && heads.next().is_some_and(|line| is_chain(line))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TRACEBACK: &str =
        "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\n    log(Connection refused)\n";
    const NO_NAME: &str = "socket.gaierror: [Errno -3] Temporary failure in name resolution";

    fn outages() -> Vec<(Outage, String)> {
        let chain = "The above exception was the direct cause of the following exception:";
        vec![
            (
                Outage::Network,
                format!("{TRACEBACK}urllib.error.HTTPError: HTTP Error 503: Service Unavailable"),
            ),
            (Outage::Network, format!("{TRACEBACK}{NO_NAME}\n\n{chain}\n\n{TRACEBACK}OSError: no model")),
            (Outage::Network, format!("{NO_NAME}\n[Genesis] [10:00:00] [INFO] Exiting\nWARNING: not closed")),
            (
                Outage::Network,
                format!("fatal: Could not resolve host: a\n{TRACEBACK}subprocess.CalledProcessError: 128"),
            ),
            (
                Outage::Network,
                "W: Failed to fetch http://a/InRelease\nE: Unable to locate package hello".into(),
            ),
            (
                Outage::Network,
                "curl: (22) The requested URL returned error: 429\ntar: Child returned status 1".into(),
            ),
            (
                Outage::Server,
                "curl: (7) Failed to connect to a port 80 after 0 ms: Couldn't connect to server".into(),
            ),
            (
                Outage::Server,
                "error: Failed to fetch: `http://a/`\n  cause: error sending request\n  cause: tcp".into(),
            ),
            (
                Outage::Host,
                "c++: fatal error: Killed signal terminated program cc1plus\nmake: *** [a] Error 1".into(),
            ),
            (Outage::Host, "k.cpp:9:1: fatal error: error writing to a.s: No space left on device".into()),
        ]
    }

    #[test]
    fn an_outage_counts_only_where_the_output_ends_on_it() {
        for (kind, output) in outages() {
            assert_eq!(outage(&output).map(|found| found.0), Some(kind), "{output}");
            for later in [
                "patch does not apply".to_owned(),
                format!("{TRACEBACK}AssertionError: wrong sum"),
                "[gfxmatrix] stage compute".to_owned(),
                "[gfxmatrix] fail: the sum is 3".to_owned(),
                "k.cpp:3: error: no foo\n    3 | foo(Connection refused);\nmake: *** [a] Error 1".to_owned(),
            ] {
                assert_eq!(outage(&format!("{output}\n{later}\n")), None, "{output}\n{later}");
            }
        }
    }

    #[test]
    fn a_mistake_or_a_quotation_is_no_outage() {
        for output in [
            "curl: (22) The requested URL returned error: 404",
            "E: Version '9' for 'hello' was not found",
            "fatal: Remote branch mian not found in upstream origin",
            "AssertionError: expected Connection refused",
            "KeyError: 'Connection refused'",
            "RuntimeError: the kernel timed out",
        ] {
            assert_eq!(outage(output), None, "{output}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn nothing_before_an_outage_hides_it(before in "(\\PC{0,20}[\r\n]){0,6}", case in prop::sample::select(outages())) {
            let _ = without_survived_outages(&before);
            prop_assert_eq!(outage(&format!("{before}\n{}", case.1)).map(|found| found.0), Some(case.0));
        }
    }
}
