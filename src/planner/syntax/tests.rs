use proptest::prelude::*;

use super::*;

fn problem<T: std::fmt::Debug>(result: Result<T, ParseError>) -> Problem {
    result.unwrap_err().problem
}

#[test]
fn a_rate_is_read_however_it_is_written() {
    let two_megabytes = [
        "2",
        "2MB/s",
        "2 mb/s",
        " 2.0 MB / s ",
        "2000kB/s",
        "2,000 KB/sec",
        "2e6 B/s",
        "+2",
        "2.",
        ".002GB/s",
        "2MBps",
        "2 MB Per Second",
        "16 Mbit/s",
        "120 MB/min",
        "172.8GB/day",
        "2_000_000 bytes per second",
        "2\u{a0}MB/S",
    ];
    for text in two_megabytes {
        assert_eq!(flow(text), Ok(Flow::Bytes(2_000_000.into())), "{text}");
    }
    assert_eq!(flow("2MiB/s"), Ok(Flow::Bytes(2_097_152.into())));
    for text in ["1,000 rec/s", "1000records/s", "1k msg/s", "60000 messages/min", "1e3events/s"] {
        assert_eq!(flow(text), Ok(Flow::Records(1000.into())), "{text}");
    }
}

#[test]
fn what_could_mean_two_things_is_refused_as_such() {
    for text in ["2Mb/s", "2 Gb/s", "2Kb/s", "2Mib/s", "2Mbps", "2mbps", "2MBPS"] {
        assert!(problem(flow(text)).contains("bits or bytes"), "{text}");
    }
    for text in ["1,5", "0,500", "1,50", "1234,567", "1.000,5", "1,", ",5", "1,0000"] {
        assert!(problem(flow(text)).contains("comma"), "{text}");
    }
    assert!(problem(flow("2MB")).contains("in what time"));
    assert!(problem(duration("1M")).contains("minutes or months"));
    assert!(problem(size("5Kb")).contains("bits or bytes"));
}

#[test]
fn each_kind_of_mistake_is_named() {
    let rates = [
        ("", "not a number"),
        ("NaN", "not a number"),
        ("inf", "not a number"),
        ("1.2.3", "not a number"),
        ("-1", "negative"),
        ("0.0 MB/s", "zero"),
        ("2 furlongs/s", "unknown"),
        ("2MB/fortnight", "unknown"),
        ("2 3", "unknown"),
        ("1e19", "too large"),
        ("1e99999999999", "too large"),
        ("1e-400", "too small"),
        ("1234567890123456789012345678901234567", "too many digits"),
    ];
    for (text, words) in rates {
        assert!(problem(flow(text)).contains(words), "{text}: {:?}", flow(text));
    }
    for (text, words) in [
        ("4", "no unit"),
        ("1h30", "no unit"),
        ("1m1h", "order"),
        ("1e9d", "large"),
        ("1y", "unknown"),
    ] {
        assert!(problem(duration(text)).contains(words), "{text}: {:?}", duration(text));
    }
    assert!(nonzero_duration("0s").is_err() && multiplier("0.99").is_err());
    assert!(share("0").is_err() && share("1.01").is_err() && share("80").is_err());
    assert!(count("1.5").is_err() && count("2147483648").is_err());
}

#[test]
fn durations_sizes_and_shares_are_exact() {
    for text in [
        "1h30m",
        "1h 30m",
        "1 hour, 30 minutes",
        "1.5h",
        "90 min",
        "5400s",
        "5,400,000ms",
        "0.0625D",
    ] {
        assert_eq!(duration(text), Ok(Duration::from_secs(5400)), "{text}");
    }
    assert_eq!([duration("0"), duration("0ms")], [Ok(Duration::ZERO), Ok(Duration::ZERO)]);
    assert_eq!(duration("0.25ms"), duration("250us"));
    assert_eq!([size("5 kB"), size("5000"), size("5kb")], [(); 3].map(|()| Ok(5000.into())));
    assert_eq!(share("80%"), Ok(Exact::ratio(4, 5)));
    assert_eq!(count("1,000"), Ok(1000));
}

proptest! {
    #[test]
    fn any_text_gets_a_value_or_one_line(text in "[0-9.,_eE+µ /kMbBsdh%é\n-]{0,12}") {
        let errors = [flow(&text).err(), size(&text).err(), duration(&text).err(), count(&text).err()];
        for error in errors.into_iter().flatten() {
            prop_assert!(error.to_string().contains("such as") && !error.to_string().contains('\n'));
        }
    }
}
