//! Reads the manual's Markdown: its code blocks, sessions, links and headings.

use std::path::PathBuf;

use regex::Regex;

use crate::support::repository;

pub struct Page {
    /// Its path in the repository.
    pub name: String,
    pub blocks: Vec<Block>,
    /// The lines outside the blocks.
    prose: Vec<String>,
}

pub struct Block {
    /// What follows the opening fence, such as `toml file=matrix.toml`.
    info: String,
    pub text: String,
}

/// One `$` line of a `console` block, and what the page shows under it.
#[derive(Debug, PartialEq)]
pub struct Step {
    pub command: String,
    pub output: Vec<String>,
    pub status: i32,
}

pub fn all() -> Vec<Page> {
    let docs = std::fs::read_dir(repository().join("docs")).unwrap();
    let mut names: Vec<String> =
        docs.map(|file| format!("docs/{}", file.unwrap().file_name().to_str().unwrap())).collect();
    names.retain(|name| name.ends_with(".md"));
    names.sort();
    names.extend(["README.md", "containers/standin/README.md"].map(String::from));
    names.iter().map(|name| Page::read(name)).collect()
}

impl Page {
    pub fn read(name: &str) -> Page {
        Page::parse(name, &std::fs::read_to_string(repository().join(name)).unwrap())
    }

    pub fn parse(name: &str, text: &str) -> Page {
        let mut page = Page { name: name.to_owned(), blocks: vec![], prose: vec![] };
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            if !line.starts_with("```") {
                page.prose.push(line.to_owned());
                continue;
            }
            let info = line.trim_start_matches('`');
            let fence = &line[..line.len() - info.len()];
            let body = lines.by_ref().take_while(|line| *line != fence);
            let text = body.flat_map(|line| [line, "\n"]).collect();
            page.blocks.push(Block { info: info.to_owned(), text });
        }
        page
    }

    /// The links that stay in the repository, each as a path in it and an anchor.
    pub fn links(&self) -> Vec<(PathBuf, Option<String>)> {
        let link = Regex::new(r"\]\(([^)#]*)(?:#([^)]*))?\)").unwrap();
        let own = PathBuf::from(&self.name);
        let found = self.prose.iter().flat_map(|line| link.captures_iter(line));
        found
            .filter(|link| !link[1].contains("://"))
            .map(|link| {
                let path = if link[1].is_empty() { own.clone() } else { own.with_file_name(&link[1]) };
                (path, link.get(2).map(|anchor| anchor.as_str().to_owned()))
            })
            .collect()
    }

    /// The anchors that GitHub gives its headings.
    pub fn anchors(&self) -> Vec<String> {
        let headings = self.prose.iter().filter(|line| line.starts_with('#'));
        let words = headings.map(|line| line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-"));
        words.map(|text| text.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")).collect()
    }
}

impl Block {
    pub fn language(&self) -> &str {
        self.info.split(' ').next().unwrap()
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.info.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn steps(&self) -> Vec<Step> {
        let mut steps: Vec<Step> = vec![];
        let mut lines = self.text.lines();
        while let Some(line) = lines.next() {
            match line.strip_prefix("$ ") {
                Some("echo $?") => steps.last_mut().unwrap().status = lines.next().unwrap().parse().unwrap(),
                Some(command) => steps.push(Step { command: command.to_owned(), output: vec![], status: 0 }),
                None => steps.last_mut().expect("output before any command").output.push(line.to_owned()),
            }
        }
        steps
    }
}

impl Step {
    /// The first line shown that `printed` lacks, or has out of order.
    pub fn missing_line(&self, printed: &str) -> Option<&str> {
        let mut printed = printed.lines();
        let mut shown = self.output.iter().map(String::as_str).filter(|line| !["", "..."].contains(line));
        shown.find(|line| {
            let parts: Vec<String> = line.split("...").map(regex::escape).collect();
            let pattern = Regex::new(&format!("^{}$", parts.join(".*"))).unwrap();
            !printed.any(|line| pattern.is_match(line))
        })
    }
}

#[test]
fn a_session_is_held_to_its_lines_their_order_and_its_status() {
    let page = Page::parse("a.md", "````console\n$ go\n```\n...\nb ... c\n$ echo $?\n3\n$ stop\n````\n");
    let steps = page.blocks[0].steps();
    let statuses: Vec<_> = steps.iter().map(|step| (step.command.as_str(), step.status)).collect();
    assert_eq!(statuses, [("go", 3), ("stop", 0)]);
    assert_eq!(steps[0].missing_line("x\n```\ny\nb and c\n"), None);
    assert_eq!(steps[0].missing_line("b and c\n```\n"), Some("b ... c"));
    assert_eq!(steps[0].missing_line("```\nb and c too\n"), Some("b ... c"));
}

#[test]
fn links_and_anchors_are_read_as_github_reads_them() {
    let text = "## `[install]`, 10,000 cells\n[a](b.md#c) [d](#e) [f](https://g)\n```\n# no [h](i)\n```\n";
    let page = Page::parse("docs/a.md", text);
    assert_eq!(page.anchors(), ["install-10000-cells"]);
    assert_eq!(
        page.links(),
        [("docs/b.md".into(), Some("c".into())), ("docs/a.md".into(), Some("e".into()))]
    );
}
