//! `sapwood produce`, `consume`, `completions` and `man`.

use std::fs;

use crate::daemon::{Daemon, Home, outcome, sapwood};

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

#[test]
fn utf16_is_refused_rather_than_cut_in_the_middle_of_its_characters() {
    let home = Home::new();
    let daemon = home.start(&[]);
    for input in [b"\xff\xfea\0\n\0", b"\xfe\xff\0a\0\n"] {
        let (code, _, stderr) = run(&home, &daemon, &["produce", "t"], input);
        assert!(code == 1 && stderr.contains("iconv -f UTF-16"), "{stderr}");
    }
    assert_eq!(run(&home, &daemon, READ_ALL, b"").1, "");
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
