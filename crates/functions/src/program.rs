//! How a `command` or `python` function is started, and why one cannot be.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rustix::io::Errno;
use serde_json::Value;
use slatemill_crds::Function;
use slatemill_sdk::{Error, Result, quote};

use crate::FunctionObserver;
use crate::child::{Child, ChildKind};
use crate::folder::FunctionFolder;
use crate::python::ReportFile;

/// Unless this is a number, Python's `hash()` and the order of its sets differ from one process to the next.
const HASH_SEED: &str = "PYTHONHASHSEED";

#[derive(Debug)]
pub(crate) struct Program {
    /// How messages speak of it.
    pub name: String,
    pub child_kind: ChildKind,
    executable: String,
    arguments: Vec<OsString>,
    env: Vec<(String, String)>,
    ok_exit_codes: Vec<i32>,
    folder: Arc<FunctionFolder>,
    observer: Arc<dyn FunctionObserver>,
}

impl Program {
    /// A command gets its `args` as environment variables, as Hadoop Streaming passes its settings.
    pub(crate) fn command(
        function: &Function,
        words: &[String],
        folder: &Arc<FunctionFolder>,
        observer: Arc<dyn FunctionObserver>,
    ) -> Self {
        let variable = |(name, value): (&String, &Value)| {
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        };
        Self {
            name: shorten(&function.to_string()),
            child_kind: ChildKind::Command,
            executable: words.first().cloned().unwrap_or_default(),
            arguments: words.iter().skip(1).map(OsString::from).collect(),
            env: function.args.iter().map(variable).collect(),
            ok_exit_codes: function.ok_exit_codes().to_vec(),
            folder: Arc::clone(folder),
            observer,
        }
    }

    /// One of the hosts in `python/`.
    pub(crate) fn python(
        name: String,
        (script, arguments): (&str, &[&str]),
        folder: &Arc<FunctionFolder>,
        observer: Arc<dyn FunctionObserver>,
    ) -> Self {
        let arguments = arguments.iter().map(OsString::from);
        Self {
            name,
            child_kind: ChildKind::Python,
            executable: "python3".to_owned(),
            arguments: [folder.python().join(script).into()].into_iter().chain(arguments).collect(),
            env: Vec::new(),
            ok_exit_codes: vec![0],
            folder: Arc::clone(folder),
            observer,
        }
    }

    /// Adds a variable to the environment of every process that is started from now on.
    pub(crate) fn set_env(&mut self, name: &str, value: &str) {
        self.env.retain(|(other, _)| other != name);
        self.env.push((name.to_owned(), value.to_owned()));
    }

    /// Sets the variable for the table or the output with this name.
    pub(crate) fn set_variable(&mut self, kind: &str, name: &str, value: &str) {
        self.set_env(&format!("slatemill_{kind}_{}", name.replace('-', "_")), value);
    }

    pub(crate) fn start(&self) -> Result<Child> {
        self.try_start().map_err(|error| {
            let summary = format!("cannot start {}: {error}", self.name);
            error.context(format_args!("cannot start {}", self.name)).with_summary(summary)
        })
    }

    fn try_start(&self) -> Result<Child> {
        let working = self.folder.working().map_err(Error::of_system)?;
        let script = self.find_script(working.path())?;
        // The job's own seed, if it gives one that is fixed.
        let hash_seed: u32 = std::env::var(HASH_SEED).ok().and_then(|seed| seed.parse().ok()).unwrap_or(0);
        let mut command = Command::new(script.as_deref().unwrap_or(self.executable.as_ref()));
        command
            .args(&self.arguments)
            .current_dir(&working)
            .env("PWD", working.path())
            .env(HASH_SEED, hash_seed.to_string())
            .envs(self.folder.variables())
            .envs(self.env.iter().cloned());
        // These tell a worker how to reach its coordinator, and so how to act in its name.
        let names = std::env::vars_os().map(|(name, _)| name);
        for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"SLATEMILL_")) {
            command.env_remove(name);
        }
        let notes = (self.child_kind == ChildKind::Python).then(|| ReportFile::create(&self.folder.python()));
        let notes = notes.transpose().map_err(Error::of_system)?;
        command.args(notes.as_ref().map(ReportFile::path));

        let first_line = script.as_deref().and_then(first_line);
        Child::spawn(command, notes, working, self.ok_exit_codes.clone(), self.observer.clone())
            .map_err(|error| self.explain(error, first_line.as_deref()))
    }

    /// The executable's path, unless it is to be found on `PATH`. Refuses a script that a system with other
    /// line ends has saved, since the errors that it would give are baffling.
    fn find_script(&self, working: &Path) -> Result<Option<PathBuf>> {
        let path = Some(working.join(&self.executable)).filter(|path| path.is_file());
        let is_shell =
            ["sh", "bash", "dash"].iter().any(|shell| Path::new(&self.executable).ends_with(shell));
        let (name, script) = match self.arguments.first() {
            Some(name) if is_shell => (name.to_string_lossy(), Some(working.join(name))),
            _ => (self.executable.as_str().into(), path.clone()),
        };
        let line = script.as_deref().and_then(first_line).unwrap_or_default();
        let refuse = |cause| Err(Error::new(format!("{name} has {cause}")));
        if line.starts_with("\u{feff}#!".as_bytes()) {
            return refuse("a byte-order mark before its `#!`; save it without one");
        }
        if line.ends_with(b"\r\n") && (is_shell || line.starts_with(b"#!")) {
            return refuse("CRLF (Windows) line ends; save it with LF line ends");
        }
        Ok(path)
    }

    fn explain(&self, error: io::Error, first_line: Option<&[u8]>) -> Error {
        let executable = &self.executable;
        Error::new(match (Errno::from_io_error(&error), first_line) {
            (Some(Errno::NOENT), Some(line)) if line.starts_with(b"#!") => format!(
                "the interpreter of {executable}, {}, was not found; fix that line or set `image`",
                quote(line.trim_ascii_end())
            ),
            (Some(Errno::NOENT), None) if executable.contains(' ') => format!(
                "{executable:?} was not found; there is no shell, so make each word an item of `command`"
            ),
            (Some(Errno::NOENT), None) => format!(
                "{executable} was not found in `files` or on PATH; add it to `files`, or set an `image` that has it"
            ),
            (Some(Errno::NOEXEC), _) => format!("{executable} is not a program; start it with a `#!` line"),
            _ => return Error::of_system(error),
        })
    }
}

fn first_line(path: &Path) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    BufReader::new(File::open(path).ok()?.take(4096)).read_until(b'\n', &mut line).ok()?;
    Some(line)
}

/// A command may hold a whole script, and a message must leave room for the cause.
fn shorten(name: &str) -> String {
    const LONGEST: usize = 72;
    let name = name.split_whitespace().collect::<Vec<_>>().join(" ");
    match name.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}...`", &name[..end]),
        None => name,
    }
}
