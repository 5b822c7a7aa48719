//! The commands in an output are there to be pasted into a shell, so each is written anew from its words.

use crate::domain::model::Axes;
use crate::util::shell_words;

/// The flags that say how a cell was run. Each takes one value.
const ENGINE_FLAGS: [&str; 3] = ["--engine", "--default-image", "--simulate"];

fn words_of(command: &str) -> Option<Vec<String>> {
    shlex::split(command).filter(|_| !command.contains(char::is_control))
}

/// A `gfxmatrix run` of this cell and no other. Null if the claimed command is anything else.
pub fn rerun(claimed: &str, axes: &Axes) -> Option<String> {
    let words = words_of(claimed)?;
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let ["gfxmatrix", "run", matrix, ref flags @ ..] = words[..] else { return None };
    let is_value = |word: &str| !word.starts_with('-');
    let engine = flags.windows(2).filter(|pair| ENGINE_FLAGS.contains(&pair[0]) && is_value(pair[1]));
    let only: Vec<String> = axes.iter().map(|(axis, value)| format!("{axis}={value}")).collect();
    let words = ["gfxmatrix", "run", matrix, "--out", "rerun"]
        .into_iter()
        .chain(engine.flatten().copied())
        .chain(only.iter().flat_map(|pair| ["--only", pair]));
    Some(shell_words::join(words)).filter(|command| is_value(matrix) && !command.contains(char::is_control))
}

/// A line of a search's cure: a comment, one variable, or releases from the reader's own index.
pub fn change(claimed: &str) -> Option<String> {
    let words = words_of(claimed)?;
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let made_of = |word: &str, marks: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    let is_harmless = match words[..] {
        [] => return Some(claimed.to_owned()),
        ["unset", name] => made_of(name, "_"),
        // A shell runs what some variables hold, such as PROMPT_COMMAND.
        ["export", setting] => setting.split_once('=').is_some_and(|(name, value)| {
            let is_the_shells = ["PROMPT_COMMAND", "BASH_ENV", "ENV", "PATH"].contains(&name);
            made_of(name, "_") && !is_the_shells && !value.contains(['$', '`'])
        }),
        ["pip", "install", ref releases @ ..] => {
            releases.iter().all(|word| *word == "--no-deps" || made_of(word, "_-.+=<>!,[]"))
        }
        _ => false,
    };
    is_harmless.then(|| shell_words::join(words))
}
