use std::io::{self, Read};
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use serde_json::{Value, json};

use super::*;

const HOSTILE: &str = "a\nEVENT=forged\r\x1b[2J\u{9b}1m\u{2028}z";

fn start_into_pipe(format: LogFormat, journal_socket: &Path) -> (Logging, io::PipeReader) {
    let (reader, writer) = io::pipe().unwrap();
    let sink = Sink { format, in_colour: false, lines: Box::new(writer), journal_socket: journal_socket.into() };
    (Logging::new(sink, Level::INFO), reader)
}

fn capture(format: LogFormat, journal_socket: &Path, log: impl FnOnce(&Logging)) -> String {
    let (logging, reader) = start_into_pipe(format, journal_socket);
    tracing::subscriber::with_default(logging.subscriber(), || log(&logging));
    drop(logging);
    io::read_to_string(reader).unwrap()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn capture_json(log: impl FnOnce(&Logging)) -> Vec<Value> {
    json_lines(&capture(LogFormat::Json, Path::new(""), log))
}

#[test]
fn json_lines_are_flat_typed_and_nest_json_fields() {
    let mut lines = capture_json(|_| {
        tracing::info!(event = "example", stream = %"a b", step = 7, ok = true, mix_json = %json!({"a": 0.5}), "hi {}", 1);
    });
    let timestamp = lines[0].as_object_mut().unwrap().remove("timestamp").unwrap();
    humantime::parse_rfc3339(timestamp.as_str().unwrap()).unwrap();
    let expected = json!({
        "level": "INFO", "event": "example", "message": "hi 1", "stream": "a b", "step": 7, "ok": true, "mix": {"a": 0.5}
    });
    assert_eq!(lines, [expected]);
}

#[test]
fn a_users_text_cannot_forge_a_line_or_drive_a_terminal() {
    for format in [LogFormat::Text, LogFormat::Json] {
        let output =
            capture(format, Path::new(""), |_| tracing::info!(event = "example", stream = HOSTILE, "{HOSTILE}"));
        let line = output.strip_suffix('\n').unwrap();
        assert!(line.chars().all(|char| char.is_ascii_graphic() || char == ' '), "{line:?}");
        if format == LogFormat::Json {
            assert_eq!(json_lines(line)[0]["stream"], HOSTILE);
        }
    }
}

#[test]
fn the_journal_gets_native_fields_and_text_takes_over_without_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal");
    let log = |_: &Logging| tracing::warn!(event = "example", stream = "a\nEVENT=forged", step = 3, "careful");
    assert!(capture(LogFormat::Journald, &path, log).contains(" WARN  example: careful stream="));

    let journal = UnixDatagram::bind(&path).unwrap();
    assert_eq!(capture(LogFormat::Journald, &path, log), "");
    let mut datagram = [0; 1000];
    let length = journal.recv(&mut datagram).unwrap();
    let expected = [
        r#"MESSAGE=example: careful stream="a\nEVENT=forged" step=3"#,
        "PRIORITY=4",
        "SYSLOG_IDENTIFIER=graphfeed",
        "EVENT=example",
        r"STREAM=a\nEVENT=forged",
        "STEP=3",
    ];
    assert_eq!(str::from_utf8(&datagram[..length]).unwrap().lines().collect::<Vec<_>>(), expected);
}

#[test]
fn the_level_can_change_while_running() {
    let lines = capture_json(|logging| {
        for (step, level) in [Level::INFO, Level::DEBUG, Level::WARN].into_iter().enumerate() {
            logging.handle().set_level(level);
            tracing::debug!(event = "example", step);
        }
    });
    assert_eq!(lines.iter().map(|line| &line["step"]).collect::<Vec<_>>(), [1]);
}

#[test]
fn a_blocked_reader_stalls_nobody_and_each_lost_line_is_counted() {
    const SENT: u64 = 10_000;
    let (logging, mut reader) = start_into_pipe(LogFormat::Json, Path::new(""));
    tracing::subscriber::with_default(logging.subscriber(), || {
        (0..SENT).for_each(|step| tracing::info!(event = "example", step));
    });
    let dropped = logging.handle().dropped_lines();
    assert!(dropped > 0);

    let queue = logging.queue.clone();
    std::thread::spawn(move || queue.entries.send(None).is_ok());
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    let (written, reports): (Vec<_>, Vec<_>) =
        json_lines(&text).into_iter().partition(|line| line["event"] == "example");
    assert_eq!(written.len() as u64 + dropped, SENT);
    assert_eq!(reports.iter().map(|report| report["lines"].as_u64().unwrap()).sum::<u64>(), dropped);
}

#[test]
fn a_repeating_fault_is_logged_five_times_and_then_counted() {
    let lines = capture_json(|_| {
        for _ in 0..100 {
            tracing::warn!(event = "example", stream = "noisy", "it failed");
        }
        tracing::warn!(event = "example", stream = "other", "it failed");
    });
    let seen: Vec<_> =
        lines.iter().map(|line| (line["stream"].as_str().unwrap(), line["suppressed"].as_u64())).collect();
    assert_eq!(seen, [&[("noisy", None); 5][..], &[("other", None), ("noisy", Some(95))]].concat());
}

#[test]
fn a_fault_is_logged_again_in_the_next_window_and_varying_text_is_bounded_too() {
    let (mut repeats, start) = (Repeats::default(), Instant::now());
    let fault = |message: &str| LogEntry::new(Level::ERROR, "example", message);
    assert_eq!((0..8).filter_map(|_| repeats.admit(fault("same"), start)).count(), 5);
    assert!(repeats.close_windows(start + repeats::WINDOW / 2).is_empty());
    assert_eq!(repeats.close_windows(start + repeats::WINDOW)[0].fields["suppressed"], 3);
    assert_eq!(repeats.next_summary_at(), None);

    let later = start + repeats::WINDOW;
    assert!(repeats.admit(fault("same"), later).is_some());
    assert_eq!((0..5000).filter_map(|number| repeats.admit(fault(&number.to_string()), later)).count(), 499 + 5);
}
