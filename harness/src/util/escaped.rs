//! A pattern for a text however it is escaped: by `repr`, JSON, a URL, HTML or a shell, even twice over.

pub fn pattern(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_string() } else { spellings(c) }).collect()
}

fn spellings(c: char) -> String {
    let code = u32::from(c);
    let bytes =
        |prefix: &str| c.to_string().bytes().map(|byte| format!("{prefix}{byte:02x}")).collect::<String>();
    let units: String = c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\\+u{unit:04x}")).collect();
    let coded = [
        bytes("%(?:25)?"),
        bytes(r"\\+x"),
        units,
        format!(r"\\+[xu]\{{?0*{code:x}\}}?|&#x0*{code:x};|&#{code};"),
    ];
    let named = match c {
        '\n' => r"|\\+n|\r\n",
        '\r' => r"|\\+r",
        '\t' => r"|\\+t",
        ' ' => r"|\+",
        '\'' => r#"|'\\*"'\\*"'|'\\+''|&apos;"#,
        '"' => "|&quot;",
        '&' => "|&amp;",
        '<' => "|&lt;",
        '>' => "|&gt;",
        _ => "",
    };
    format!(r"(?:(?i-u:{}){named}|\\*\x{{{code:x}}})", coded.join("|"))
}
