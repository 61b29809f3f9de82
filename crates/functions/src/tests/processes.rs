use std::process::{Command, Stdio};

use super::*;

/// Starts a grandchild, writes both process ids to the file `$0`, and hangs.
const FAMILY: &str = r#"sleep 600 & echo $$ $! > "$0.new"; mv "$0.new" "$0"; wait"#;
const PIDS_FILE: &str = "FUNCTIONS_TEST_PIDS";

fn family(pids: &Path) -> Function {
    function(json!({"command": ["sh", "-c", FAMILY, pids]}))
}

fn wait_until_gone(pids: &Path) {
    let pids = fs::read_to_string(pids).unwrap();
    assert_eq!(pids.split_whitespace().count(), 2);
    for pid in pids.split_whitespace() {
        wait_until("the process is gone", || {
            fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
        });
    }
}

#[test]
fn dropping_a_function_kills_its_descendants() {
    let worker = worker(&[]);
    let pids = worker.scratch.path().join("pids");
    let mut mapper = worker.functions.mapper(&family(&pids), &task()).unwrap();
    mapper.begin_file(&mut Output::new(&mut Vec::new())).unwrap();
    wait_until("the family has started", || pids.exists());
    drop(mapper);
    wait_until_gone(&pids);
}

/// Runs a second time, in a process of its own, as the worker that is killed.
#[test]
fn children_get_no_worker_settings_and_die_with_a_killed_worker() {
    if let Some(pids) = std::env::var_os(PIDS_FILE) {
        let worker = worker(&[]);
        let env = worker.map(&sh("env"), "").unwrap();
        assert!(env.contains(PIDS_FILE) && !env.contains("SLATEMILL_"));
        worker.map(&family(pids.as_ref()), "").unwrap();
        return;
    }
    let folder = TempDir::new().unwrap();
    let pids = folder.path().join("pids");
    let mut worker = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .envs([(PIDS_FILE, pids.as_path()), ("TMPDIR", folder.path()), ("SLATEMILL_TOKEN", Path::new("x"))])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the family has started", || pids.exists() || worker.try_wait().unwrap().is_some());
    worker.kill().unwrap();
    worker.wait().unwrap();
    wait_until_gone(&pids);
}
