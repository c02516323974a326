use super::file::parse;
use super::*;

const SAMPLE: &str = include_str!("../../../../dist/hylock.toml");
const SMALL: &str = "host = \"db-é\"\nnetwork = false\n\n[[lockspace]]\npath = \"/dev/locks\"\n";

fn problem(text: impl AsRef<[u8]>) -> String {
    parse(text.as_ref()).unwrap_err()
}

#[test]
fn the_sample_changes_nothing_and_its_examples_are_sound() {
    assert_eq!(parse(SAMPLE.as_bytes()), Ok(Config::default()));
    let examples = SAMPLE.lines().filter_map(|it| it.strip_prefix('#'));
    let examples: Vec<_> = examples.filter(|it| !it.starts_with(' ')).collect();
    let config = parse(examples.join("\n").as_bytes()).unwrap();
    assert!(config.metrics.is_some() && !config.lockspaces.is_empty());
}

#[test]
fn a_file_from_windows_reads_like_a_clean_one() {
    let saved = format!("\u{feff}{}", SMALL.trim_end().replace('\n', "\r\n"));
    let config = parse(saved.as_bytes()).unwrap();
    assert_eq!((config.host.as_deref(), config.network), (Some("db-é"), Some(false)));
    assert_eq!(Ok(config), parse(SMALL.as_bytes()));
}

#[test]
fn a_file_that_an_editor_has_spoilt_names_the_cause() {
    let utf16: Vec<u8> = SMALL.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, cause) in [
        ([&[0xff, 0xfe], &utf16[..]].concat(), "UTF-16"),
        (utf16, "UTF-16"),
        (b"# caf\xe9".to_vec(), "save the file as UTF-8"),
        ("host = “db”".into(), "typographic quotes"),
        ("host\u{a0}= \"db\"".into(), "no-break"),
        (SMALL.replace('\n', "\r").into(), "carriage return"),
        (vec![b'#'; 2 << 20], "over 1 MiB"),
    ] {
        assert!(problem(&bytes).contains(cause), "{}", problem(&bytes));
    }
}

#[test]
fn a_mistake_is_shown_with_its_line_and_remedy() {
    for (text, remedy) in [
        ("hots = \"db\"", "unknown field `hots`"),
        ("host = \"\"", "1 to 64 bytes"),
        ("state_dir = \"~/state\"", "starts with /"),
        ("listen = \"eth0\"", "such as 10.0.0.5"),
        ("metrics = \":9740\"", "an address and a port"),
        ("watchdog = \"of\"", "auto, off"),
        ("overload = \"disk>5\"", "the signals are"),
        ("log = \"\"", "warn, info"),
        ("network = \"no\"", "take no quotes"),
        ("[lockspace]", "two brackets"),
    ] {
        let said = problem(format!("# first\n{text}\n"));
        assert!(said.starts_with("line 2: ") && said.contains(text), "{said}");
        assert!(said.contains(remedy) && said.matches("help: ").count() == 1, "{said}");
    }
    assert!(problem(format!("{SMALL}log = \"warn\"")).contains("general keys come first"));
    let twice = problem(format!("{SMALL}[[lockspace]]\npath = \"/dev/locks\""));
    assert!(twice.starts_with("line 7: this lockspace is listed twice"), "{twice}");
    assert!(!problem("\"\\u001b[2J\" = 1 # \u{9b}").contains(['\x1b', '\u{9b}']));
}

#[test]
fn the_command_line_beats_the_file_and_adds_to_its_lockspaces() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("watchdog = \"off\"\n{SMALL}")).unwrap();
    let lockspaces = ["/dev/locks", "/more"].map(Lockspace::at).to_vec();
    let arguments = Config { host: Some("given".into()), lockspaces, ..Config::default() };
    let mut source = Source { file: Some(file.path().into()), arguments, watchdog: None };
    let config = source.load().unwrap();
    assert_eq!((config.host.as_deref(), config.watchdog), (Some("given"), Watchdog::Off));
    assert_eq!(config.lockspaces, source.arguments.lockspaces);
    source.watchdog = Some(Watchdog::Auto);
    assert_eq!(source.load().unwrap().watchdog, Watchdog::Auto);
}
