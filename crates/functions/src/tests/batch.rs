use slatemill_sdk::batch::Sorted;

use super::*;

const APP: &str = r#"
import os, subprocess, sys, time

def split(line, ctx):
    for word in line.split():
        ctx.emit(word, 1)

def shapes(line, ctx):
    print("to the log")
    subprocess.run(["sh", "-c", "cat; echo to the log too"], check=True)
    ctx.emit(("a", 2), {"é": [1.5, None]})
    ctx.emit(7, True)
    ctx.emit(b"raw", "x\ty")
    ctx.write(f"{ctx.file} {ctx.args['n'] + 1}")
    ctx.count("a,b", 2)

def echo(record, ctx):
    ctx.emit(record, record)

def size(record, ctx):
    ctx.emit(ctx.file, len(record))

def run(line, ctx):
    eval(line)

def total(key, values, ctx):
    ctx.emit(key, sum(map(int, values)))

def first(key, values, ctx):
    ctx.emit(key, next(values))
"#;

fn app() -> Worker {
    worker(&[("app.py", APP)])
}

fn reduce(function: &Function, group_fields: usize, lines: &str) -> Result<String, String> {
    let (worker, mut output, mut source) = (app(), Vec::new(), lines.as_bytes());
    let mut out = Output::new(&mut output);
    let mut reducer = worker.functions.reducer(function, &task()).unwrap();
    let mut input = Sorted::new(&mut source, group_fields);
    reducer.reduce_all(&mut input, &mut out).map_err(|error| error.to_string())?;
    out.finish().unwrap();
    Ok(String::from_utf8(output).unwrap())
}

#[test]
fn a_command_runs_once_a_file_with_hadoops_variables_and_its_args() {
    let script = r#"echo $map_input_file $mapreduce_map_input_file $(cat)
                    printf '%s' "$mapreduce_job_id $mapreduce_task_attempt_id $mapreduce_task_partition $min_len""#;
    let command = function(json!({"command": ["sh", "-c", script], "args": {"min-len": 3}}));
    let mut output = Vec::new();
    app().map_into(&command, &[("a", b"1\n"), ("b", b"2\n")], &mut output).unwrap();
    assert_eq!(String::from_utf8(output).unwrap(), "a a 1\njob map-7-2 7 3\nb b 2\njob map-7-2 7 3\n");
}

#[test]
fn bytes_that_are_not_text_pass_unchanged() {
    for (function, expected) in
        [(sh("cat"), &b"\xff\0\xc2\x85\n"[..]), (python("app:echo"), b"\xff\0\xc2\x85\t\xff\0\xc2\x85\n")]
    {
        let mut output = Vec::new();
        app().map_into(&function, &[("a", b"\xff\0\xc2\x85\n")], &mut output).unwrap();
        assert_eq!(output, expected);
    }
}

#[test]
fn a_command_that_fills_both_outputs_before_it_reads_does_not_deadlock() {
    let script = "yes reporter:counter:g,n,1 | head -n 100000 >&2; yes early | head -n 500000; cat";
    let (input, mut output) = ("0123456789\n".repeat(300_000), Vec::new());
    let report = app().map_into(&sh(script), &[("a", input.as_bytes())], &mut output).unwrap();
    assert!(output == ("early\n".repeat(500_000) + &input).into_bytes());
    assert_eq!(report.counters.get("g.n"), 100_000);
}

#[test]
fn a_command_that_stops_reading_is_judged_by_its_exit_code() {
    let (worker, input) = (app(), "line\n".repeat(1_000_000));
    assert_eq!(worker.map(&sh("head -n 1"), &input).unwrap(), "line\n");
    let error = worker.map(&sh("printf 'no \\377\\0 good' >&2; exit 3"), &input).unwrap_err();
    assert_mentions(&error, &["reading in/a.txt, exited with code 3: no \u{fffd}\0 good"]);
    let grep = function(json!({"command": ["grep", "x"], "okExitCodes": [0, 1]}));
    assert_eq!(worker.map(&grep, "a\n").unwrap(), "");
}

#[test]
fn what_a_command_leaves_unread_is_counted_in_every_file() {
    let (many, mut output) = ("line\n".repeat(500_000), Vec::new());
    let files = [("a", &b"1\n2\n3\n"[..]), ("b", many.as_bytes())];
    let mut unread = |script| app().map_into(&sh(script), &files, &mut output).unwrap().unread;
    assert_eq!([unread("true"), unread("read _"), unread("cat")], [500_003, 500_001, 0]);
}

#[test]
fn crlf_ends_a_commands_line_even_when_it_comes_in_two_writes() {
    let script = r"printf 'a\r\n\r\nb\rc\r'; sleep 0.1; printf '\nd\r'";
    assert_eq!(app().map(&sh(script), "").unwrap(), "a\n\nb\rc\nd\n");
}

#[test]
fn a_commands_count_must_be_whole() {
    let count = |n| sh(&format!("echo reporter:counter:g,n,{n} >&2"));
    let report = app().map_into(&count("2e+06"), &[("a", b"")], &mut Vec::new()).unwrap();
    assert_eq!(report.counters.get("g.n"), 2_000_000);
    assert_mentions(&app().map(&count("0.5"), "").unwrap_err(), &["0.5", "g.n", "whole number"]);
}

#[test]
fn output_from_the_background_is_waited_for_unless_the_command_failed() {
    assert_eq!(app().map(&sh("(sleep 0.3; echo late) & echo early"), "").unwrap(), "early\nlate\n");
    assert_mentions(&app().map(&sh("sleep 600 & exit 4"), "").unwrap_err(), &["code 4"]);
}

#[test]
fn a_signal_is_named_and_sigkill_points_to_memory() {
    assert_mentions(&app().map(&sh("kill -TERM $$"), "").unwrap_err(), &["killed by signal 15 (SIGTERM)"]);
    assert_mentions(&app().map(&sh("kill -KILL $$"), "").unwrap_err(), &["SIGKILL", "out of memory"]);
}

#[test]
fn only_the_end_of_a_long_stderr_is_kept() {
    let error = app().map(&sh("seq -s ' ' 1000 >&2; echo the cause >&2; false"), "").unwrap_err();
    assert!(error.len() < 2000, "{error}");
    assert_mentions(&error, &["code 1: the cause\n", " 999 1000\nthe cause"]);
}

#[test]
fn a_reducer_gets_a_tab_after_every_key_and_is_not_run_without_input() {
    assert_eq!(reduce(&sh("cat"), 1, "a\nb\t1\n").unwrap(), "a\t\nb\t1\n");
    assert_eq!(reduce(&sh("echo None 0"), 1, "").unwrap(), "");
}

#[test]
fn python_maps_many_lines_in_order() {
    let input: String = (0..50_000).map(|n| format!("w{n} é\n")).collect();
    let expected: String = (0..50_000).map(|n| format!("w{n}\t1\né\t1\n")).collect();
    assert!(app().map(&python("app:split"), &input).unwrap() == expected);
}

#[test]
fn python_writes_tuples_as_fields_and_other_values_as_json_and_prints_elsewhere() {
    let (shapes, mut output) = (function(json!({"python": "app:shapes", "args": {"n": 1}})), Vec::new());
    let report = app().map_into(&shapes, &[("a", b"\n"), ("b", b"\n")], &mut output).unwrap();
    let same = "a\t2\t{\"é\":[1.5,null]}\n7\ttrue\nraw\tx\ty\n";
    assert_eq!(String::from_utf8(output).unwrap(), format!("{same}a 2\n{same}b 2\n"));
    assert_eq!(report.counters.get("a,b"), 4);
}

#[test]
fn a_whole_file_is_one_record() {
    for (function, expected) in [(python("app:size"), "a\t4\n"), (sh("wc -c | tr -d ' '"), "4\n")] {
        let (worker, mut output) = (app(), Vec::new());
        let mut mapper =
            worker.functions.mapper(&function, &TaskInfo { whole_file: true, ..task() }).unwrap();
        let mut out = Output::new(&mut output);
        out.set_file("a");
        mapper.begin_file(&mut out).unwrap();
        mapper.map(b"1\r\n2", &mut out).unwrap();
        mapper.finish(&mut out).unwrap();
        out.finish().unwrap();
        assert_eq!(output, expected.as_bytes());
    }
}

#[test]
fn a_python_failure_has_the_traceback_the_record_and_the_file() {
    let error = app().map(&python("app:run"), "1\n1/0\n").unwrap_err();
    assert_mentions(error.lines().next().unwrap(), &["code 1: ZeroDivisionError", "(at '1/0' in in/a.txt)"]);
    assert_mentions(&error, &["File \"app.py\", line", "eval(line)"]);
    assert!(!error.contains("slatemill_"), "{error}");
    let error = reduce(&python("app:total"), 1, "k\tx\n").unwrap_err();
    assert_mentions(&error, &["ValueError", "at the key 'k'"]);
}

#[test]
fn python_cannot_break_a_record_or_leave_early_unnoticed() {
    for (line, cause) in [
        (r"ctx.emit('a\tb', 1)", "holds a tab"),
        (r"ctx.emit('a\n', 1)", "holds a line end"),
        (r"ctx.emit('a', 'b\n')", "holds a line end"),
        (r"ctx.emit(('a', 'b\n'), 1)", "holds a line end"),
        (r"ctx.emit('a', 'b\r')", "holds a line end"),
        (r"ctx.write('a\n')", "holds a line end"),
        ("ctx.emit('a', {1})", "not JSON serializable"),
        ("sys.exit(0)", "SystemExit"),
        ("os._exit(0)", "before the end of its input"),
    ] {
        assert_mentions(&app().map(&python("app:run"), &format!("{line}\n")).unwrap_err(), &[cause]);
    }
}

#[test]
fn python_reduces_by_the_group_fields_and_may_leave_values_unread() {
    assert_eq!(reduce(&python("app:total"), 1, "a\t1\na\t2\nb\t3\n").unwrap(), "a\t3\nb\t3\n");
    let lines = "a\tx\t1\t!\na\tx\t2\na\ty\t3\nb\n";
    assert_eq!(reduce(&python("app:first"), 2, lines).unwrap(), "a\tx\t1\t!\na\ty\t3\nb\t\t\n");
}

/// Cancels the attempt once it has seen enough signs of life, or after a minute.
struct Watcher {
    signs_wanted: u32,
    start: Instant,
}

impl BlockSink for Watcher {
    fn write(&mut self, _: Lines<'_>) -> Result {
        Ok(())
    }

    fn keep_alive(&mut self) {
        self.signs_wanted = self.signs_wanted.saturating_sub(1);
    }

    fn is_cancelled(&self) -> bool {
        self.signs_wanted == 0 || self.start.elapsed() > Duration::from_secs(60)
    }
}

#[test]
fn anything_on_stderr_and_slow_python_calls_count_as_activity() {
    let naps = "time.sleep(0.05)\n".repeat(2000);
    let busy = |sign| sh(&format!("while sleep 0.05; do {sign} >&2; done"));
    for function in
        [busy("echo reporter:status:busy"), busy("echo busy"), busy("printf ."), python("app:run")]
    {
        let mut watcher = Watcher { signs_wanted: 10, start: Instant::now() };
        let error = app().map_into(&function, &[("a", naps.as_bytes())], &mut watcher).unwrap_err();
        assert_mentions(&error.to_string(), &["cancelled"]);
        assert_eq!(watcher.signs_wanted, 0);
    }
}
