//! `sapwood produce`, `consume`, `user add`, `completions` and `man`.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use crate::daemon::{Daemon, Home, eventually, outcome, sapwood};

fn run(home: &Home, daemon: &Daemon, arguments: &[&str], input: &[u8]) -> (i32, String, String) {
    fs::write(home.path("input"), input).unwrap();
    let mut command = sapwood(arguments);
    command.args(["--bootstrap", &daemon.address.to_string()]);
    outcome(command.stdin(fs::File::open(home.path("input")).unwrap()).output())
}

const READ_ALL: &[&str] = &["consume", "t", "--from-beginning", "--exit-at-end"];

#[test]
fn lines_come_back_as_they_went_in_whatever_their_endings() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let many: String = (0..100_000).map(|n| format!("line {n}\n")).collect();
    let input = format!("\u{feff}first\r\n\n spaces \n{many}last");
    let silent = (0, String::new(), String::new());
    assert_eq!(
        run(&home, &daemon, &["produce", "t", "--compression", "lz4"], input.as_bytes()),
        silent
    );
    assert!(run(&home, &daemon, READ_ALL, b"").1 == format!("first\n\n spaces \n{many}last\n"));
}

#[test]
fn a_carriage_return_without_a_line_feed_is_data() {
    let home = Home::new();
    let daemon = home.start(&[]);
    run(&home, &daemon, &["produce", "t"], b"a\rb\nc\r\r\n\rd\r");
    run(&home, &daemon, &["produce", "t", "--key-separator", "="], b"k\r=e\rf\r\n");
    assert_eq!(daemon.client().read_all("t", 0), ["a\rb", "c\r", "\rd\r", "e\rf"]);
}

/// `text` in UTF-8 and in UTF-16 of both byte orders, each with its byte order mark.
fn with_each_mark(text: &str) -> [Vec<u8>; 3] {
    let marked = format!("\u{feff}{text}");
    let little_endian = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big_endian = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
    [marked.into_bytes(), little_endian, big_endian]
}

#[test]
fn input_with_a_byte_order_mark_is_written_as_utf8() {
    let home = Home::new();
    let daemon = home.start(&[]);
    // In UTF-16, one of the bytes of U+010A is a line feed.
    for input in with_each_mark("\u{10a}\r\n\u{1f332}\n") {
        assert_eq!(run(&home, &daemon, &["produce", "t"], &input).0, 0);
    }
    assert_eq!(run(&home, &daemon, READ_ALL, b"").1, "\u{10a}\n\u{1f332}\n".repeat(3));
}

#[test]
fn malformed_utf16_is_refused_at_its_line() {
    let home = Home::new();
    let daemon = home.start(&[]);
    // A replacement character that the input really has is no error, and U+0A00 is no line feed.
    let [_, little_endian, big_endian] = with_each_mark("\u{fffd}\u{a00}\u{100}\u{a00}\n");
    let lone_surrogate = [&little_endian[..], b"\0\xd8\n\0x\0\n\0"].concat();
    let cut_short = [&big_endian[..], b"\0x\0"].concat();
    for input in [lone_surrogate, cut_short] {
        let (code, _, stderr) = run(&home, &daemon, &["produce", "t"], &input);
        assert!(code == 1 && stderr.contains("line 2 is not valid UTF-16"), "{stderr}");
    }
    for empty in with_each_mark("") {
        assert_eq!(run(&home, &daemon, &["produce", "t"], &empty).0, 0);
    }
    let written = run(&home, &daemon, READ_ALL, b"").1;
    assert_eq!(written, "\u{fffd}\u{a00}\u{100}\u{a00}\n".repeat(2));
}

#[test]
fn binary_input_is_written_byte_for_byte() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let binary: &[u8] = b"\xff\x00\xfe\n\xff\xfe\x80\n\xef\xbb\xbf\n";
    run(&home, &daemon, &["produce", "t"], binary);
    run(&home, &daemon, &["produce", "t"], &[b"\xef\xbb\xbf", binary].concat());
    let read = sapwood(READ_ALL).args(["--bootstrap", &daemon.address.to_string()]).output();
    assert_eq!(read.unwrap().stdout, binary.repeat(2));
}

#[test]
fn a_first_line_that_is_shorter_than_a_byte_order_mark_is_sent_at_once() {
    let home = Home::new();
    let daemon = home.start(&[]);
    daemon.client().create("t", 1, &[]);
    let mut produce = sapwood(&["produce", "t", "--bootstrap", &daemon.address.to_string()]);
    let mut produce = produce.stdin(Stdio::piped()).spawn().unwrap();
    produce.stdin.as_mut().unwrap().write_all(b"1\n").unwrap();
    eventually("the line is written", || run(&home, &daemon, READ_ALL, b"").1 == "1\n");
    assert!(produce.wait().unwrap().success());
}

#[test]
fn a_password_is_the_same_however_its_file_was_saved() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let add = |input: &[u8]| run(&home, &daemon, &["user", "add", "u", "--password-stdin"], input);
    // The longest password passes only if its mark and line ending are not counted.
    let longest = format!("\u{e9}{}", "x".repeat(1022));
    for input in with_each_mark(&format!("{longest}\r\n")) {
        assert_eq!(add(&input).0, 0);
    }
    for malformed in [&b"caf\xe9\n"[..], b"\xff\xfea\0\0\xd8"] {
        let (code, _, stderr) = add(malformed);
        assert!(code == 1 && stderr.contains("line 1 is not valid text"), "{stderr}");
    }
}

#[test]
fn a_bad_line_is_named_and_those_before_it_are_written() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let (code, _, stderr) =
        run(&home, &daemon, &["produce", "t", "--key-separator", "="], b"a=1\n \nb\nc=3\n");
    assert!(code == 1 && stderr.contains(r#"line 3 has no "=""#), "{stderr}");

    let input = [b"2\n", &vec![b'x'; 2 << 20][..]].concat();
    let (code, _, stderr) = run(&home, &daemon, &["produce", "t"], &input);
    assert!(
        code == 1 && stderr.contains("max.message.bytes") && stderr.contains("line 2"),
        "{stderr}"
    );
    assert_eq!(run(&home, &daemon, READ_ALL, b"").1, "1\n2\n");
}

#[test]
fn mistakes_get_a_message_and_an_exit_code() {
    let home = Home::new();
    let daemon = home.start(&[]);
    run(&home, &daemon, &["produce", "t"], b"x\n");
    let cases: [(&[&str], _, _); 8] = [
        (&["consume", "absent"], 1, "no topic \"absent\""),
        (&["consume", "t", "--partition", "1"], 1, "no partition 1"),
        (&["consume", "t", "--offset", "5"], 1, "runs from 0 to 1"),
        (&["consume", "t", "--time", "2030-01-31 12:00"], 2, "with its zone"),
        (&["consume", "t", "--offset", "0", "--from-beginning"], 2, "cannot be used with"),
        (&["produce", "a b"], 1, "ASCII letters"),
        (
            &["topic", "alter", "t", "--delete-config", "retention.sm"],
            1,
            "did you mean retention.ms?",
        ),
        (&["topic", "create", "u", "--partitions", "-1"], 2, "is not in 1.."),
    ];
    for (arguments, expected, words) in cases {
        let (code, _, stderr) = run(&home, &daemon, arguments, b"");
        assert!(code == expected && stderr.contains(words), "{arguments:?}: {code} {stderr}");
    }
}

#[test]
fn completions_and_the_man_page_reach_the_flags_of_nested_commands() {
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let (code, script, _) = outcome(sapwood(&["completions", shell]).output());
        assert!(code == 0 && script.contains("delete-config"), "{shell}");
    }
    let (code, page, _) = outcome(sapwood(&["man"]).output());
    let has = |text| page.contains(text);
    assert!(code == 0 && has(".SS \"sapwood topic alter\"") && has(r"delete\-config"), "{page}");
}
