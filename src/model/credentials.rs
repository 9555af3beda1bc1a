//! Removes the userinfo and the query from URLs before they are stored or printed.
//!
//! A URL parser cannot do this: users paste passwords with an unescaped `/`, `@`, `?` or `#`, and
//! a parser reads those as part of the host or path. Ambiguous text is treated as a credential.

use regex::{Captures, regex};

/// An output word of this length or more is masked if it is any substring of a credential.
const MIN_FRAGMENT_LENGTH: usize = 4;

#[derive(Default)]
struct UrlParts<'a> {
    /// Includes `://`. Empty for an scp-style address.
    scheme: &'a str,
    /// Includes the final `@`.
    userinfo: &'a str,
    host_and_path: &'a str,
    /// Includes the leading `?` or `#`.
    query: &'a str,
}

fn split_url(url: &str) -> UrlParts<'_> {
    if url.starts_with(['/', '.', '~']) {
        return UrlParts { host_and_path: url, ..UrlParts::default() };
    }
    let scheme_length = regex!(r"^(?:[\w+.-]+::)?[\w+.-]+://").find(url).map_or(0, |m| m.end());
    let (scheme, rest) = url.split_at(scheme_length);
    let (userinfo, rest) = rest.split_at(find_host_offset(rest));
    let (host_and_path, query) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
    UrlParts { scheme, userinfo, host_and_path, query }
}

/// Returns the offset of the host in `address`, which is a URL without its scheme.
fn find_host_offset(address: &str) -> usize {
    // After an unambiguous host, `@` belongs to the path or the query.
    let host = regex!(
        r"^(?:[\w-]+(?:\.[\w-]+)+|(?:localhost|\d+(?:\.\d+){3}|\[[\da-fA-F:]+\])(?::\d+)?|)/"
    );
    if host.is_match(address) {
        return 0;
    }
    let skip_userinfo = |text: &str| text.rfind('@').map_or(0, |offset| offset + 1);
    // `?key=` after a host and path starts the query, whose values may contain `@`.
    for parameter in regex!(r"\?[\w.%-]+=").find_iter(address) {
        let offset = skip_userinfo(&address[..parameter.start()]);
        let host_and_path = &address[offset..parameter.start()];
        let is_url = regex!(r"^[\w.-]+(?::\d+)?/").is_match(host_and_path);
        if is_url || (offset > 0 && regex!(r"^[\w.-]+:").is_match(host_and_path)) {
            return offset;
        }
    }
    skip_userinfo(address)
}

/// Returns `url` without its userinfo, query and fragment. Accepts any scheme and scp-style
/// addresses. A path that starts with `/`, `.` or `~` is returned unchanged.
pub fn strip_credentials(url: &str) -> String {
    let parts = split_url(url);
    format!("{}{}", parts.scheme, parts.host_and_path)
}

/// Returns `url` with `/suffix` appended to its path, before any query.
pub fn append_path(url: &str, suffix: &str) -> String {
    let UrlParts { scheme, userinfo, host_and_path, query } = split_url(url);
    format!("{scheme}{userinfo}{}/{suffix}{query}", host_and_path.trim_end_matches('/'))
}

/// Removes credentials from the `output` of a program that was given `urls`, or that read a
/// package index or proxy URL from the environment.
pub fn redact_output(output: &str, urls: &[&str]) -> String {
    let mut urls: Vec<String> = urls.iter().map(|&url| url.to_owned()).collect();
    for (name, value) in std::env::vars_os() {
        if regex!(r"(?i)^PIP_|_PROXY$").is_match(&name.to_string_lossy()) {
            urls.extend(value.to_string_lossy().split_whitespace().map(str::to_owned));
        }
    }
    redact_text(output, &urls)
}

/// Returns another program's `output` without the userinfo and query of any URL in it.
pub fn redact_credentials(output: &str) -> String {
    redact_output(output, &[])
}

fn redact_text(text: &str, known_urls: &[String]) -> String {
    let mut text = text.to_owned();
    // Exact replacement comes first, because a known URL may contain spaces or quotes.
    for url in known_urls {
        text = text.replace(url, &strip_credentials(url));
    }
    text = strip_embedded_urls(&text);
    for url in known_urls {
        text = mask_fragments(&text, &split_url(url));
    }
    text
}

fn strip_embedded_urls(text: &str) -> String {
    let url = regex!(r#"(?m)([\w+.-]+://\S*?)(['"`>),.:;]*(?:\s|$))"#);
    let text =
        url.replace_all(text, |captures: &Captures| strip_credentials(&captures[1]) + &captures[2]);
    // ssh prints `user@host:`, and pip prints a request's path and query without the host.
    let text = regex!(r#"(?m)(^|[\s'"`(])([^\s'"`(]\S*)@([\w.-]+:)"#).replace_all(
        &text,
        |captures: &Captures| {
            if captures[2].contains("://") {
                captures[0].to_owned()
            } else {
                format!("{}{}", &captures[1], &captures[3])
            }
        },
    );
    regex!(r"(/\S*?)\?[\w.%-]+=\S*").replace_all(&text, "$1").into_owned()
}

/// Masks the words of `url`'s credentials in `text`. A program that misparses a password prints
/// parts of it on their own, as in `Could not resolve hostname user:pass`.
fn mask_fragments(text: &str, url: &UrlParts) -> String {
    let word_pattern = regex!("[A-Za-z0-9]+");
    let has_word =
        |text: &str, word: &str| word_pattern.find_iter(text).any(|m| m.as_str() == word);
    let credentials = format!("{} {}", url.userinfo, url.query).to_lowercase();
    let credentials = regex!("%[0-9a-f]{2}").replace_all(&credentials, " ") + " " + &*credentials;
    let public_text = format!("git {} {}", url.scheme, url.host_and_path).to_lowercase();
    let mask_word = |captures: &Captures| {
        let word = captures[0].to_lowercase();
        let is_fragment = word.len() >= MIN_FRAGMENT_LENGTH && credentials.contains(&word);
        if (is_fragment || has_word(&credentials, &word)) && !has_word(&public_text, &word) {
            "***".to_owned()
        } else {
            captures[0].to_owned()
        }
    };
    word_pattern.replace_all(text, mask_word).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn userinfo_and_query_are_stripped() {
        for (url, expected) in [
            ("https://user:secret@a.test/r.git", "https://a.test/r.git"),
            ("ssh://user:secret@a.test:22/r.git", "ssh://a.test:22/r.git"),
            ("git+ssh://token@a.test/r", "git+ssh://a.test/r"),
            ("helper::https://token@a.test/r", "helper::https://a.test/r"),
            ("https://user:se/cr@et@a.test/r", "https://a.test/r"),
            ("https://user:p@a.b/c@a.test/r", "https://a.test/r"),
            ("https://first.last:123/abc@a.test/r", "https://a.test/r"),
            ("https://user:a/b?c=d#e f@a.test/r", "https://a.test/r"),
            ("https://to/ken@a.test/r", "https://a.test/r"),
            ("https://a.test/r?private_token=se@cret", "https://a.test/r"),
            ("https://user:secret@host:8443/r?token=se@cret#x", "https://host:8443/r"),
            ("user:se/cr@et@a.test:team/r.git", "a.test:team/r.git"),
            ("token@a.test:r.git?key=se@cret", "a.test:r.git"),
            ("https://a.test/@team/r.git", "https://a.test/@team/r.git"),
            ("file:///srv/a@b/r", "file:///srv/a@b/r"),
            ("/srv/a@b:c/r?", "/srv/a@b:c/r?"),
        ] {
            assert_eq!(strip_credentials(url), expected);
        }
    }

    #[test]
    fn unknown_urls_are_stripped_from_output() {
        let output = "Looking in indexes: https://u:se/cret@a.test/simple, ftp://t@b.test/x?k=v\n\
                      u:secret@a.test: Permission denied\n\
                      Max retries exceeded with url: /simple/x/?token=secret (Caused by 'x')";
        let expected = "Looking in indexes: https://a.test/simple, ftp://b.test/x\n\
                        a.test: Permission denied\n\
                        Max retries exceeded with url: /simple/x/ (Caused by 'x')";
        assert_eq!(redact_text(output, &[]), expected);
    }

    #[test]
    fn fragments_of_a_known_credential_are_masked() {
        let urls = ["ssh://alice:Hunter%21x2/rest@a.test/r.git".to_owned()];
        assert_eq!(
            redact_text("Could not resolve hostname alice:hunter!x2 for a.test", &urls),
            "Could not resolve hostname ***:***!*** for a.test"
        );
    }

    #[test]
    fn a_path_is_appended_before_the_query() {
        assert_eq!(
            append_path("http://u:p@a.test/m/?k=v", "x.tgz"),
            "http://u:p@a.test/m/x.tgz?k=v"
        );
    }
}
