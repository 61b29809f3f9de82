use crate::{Location, expand, expand_declared};

#[test]
fn a_path_is_full_or_under_the_root() {
    let root = Location::parse("s3://data/team/").unwrap();
    for (path, resolved) in [
        ("books/", "s3://data/team/books"),
        ("./a//b/../c", "s3://data/team/a/c"),
        (".", "s3://data/team"),
        ("s3://other/a//b", "s3://other/a//b"),
        ("file:///tmp/x/../y/", "file:///tmp/y"),
    ] {
        assert_eq!(root.resolve(path).unwrap().as_str(), resolved);
    }
}

#[test]
fn a_path_that_leaves_the_root_or_is_malformed_is_refused_by_name() {
    let root = Location::parse("file:///data").unwrap();
    for path in ["..", "a/../../b", "/etc", "s3://", "s3:///key", "file://relative", "gs://bucket/key"] {
        assert!(root.resolve(path).unwrap_err().to_string().contains(path), "{path}");
    }
}

#[test]
fn a_folder_contains_only_what_is_below_it() {
    let at = |url| Location::parse(url).unwrap();
    assert!(at("s3://b/out").contains(&at("s3://b/out/part")));
    assert!(!at("s3://b/out").contains(&at("s3://b/output")));
    assert!(at("file:///").contains(&at("file:///tmp")));
    assert_eq!(at("file:///tmp").parent(), Some(at("file:///")));
    assert_eq!([at("file:///").parent(), at("s3://b").parent()], [None, None]);
}

#[test]
fn names_expand_once_and_must_have_a_value() {
    let env = |name: &str| (name == "DAY").then(|| "$(DAY)7".to_owned());
    assert_eq!(expand("a$/$(DAY)/$$(DAY)", env).unwrap(), "a$/$(DAY)7/$(DAY)");
    assert!(expand("$(NIGHT)/x", env).unwrap_err().to_string().contains("NIGHT has no value"));
    assert!(expand("$(DAY", env).is_err());
}

#[test]
fn a_variable_that_the_job_does_not_declare_stays_out_of_paths() {
    let (name, value) = ("PATH".to_owned(), std::env::var("PATH").unwrap());
    assert_eq!(expand_declared("$(PATH)", [&name]).unwrap(), value);
    assert!(expand_declared("$(PATH)", []).unwrap_err().to_string().contains("PATH has no value"));
}
