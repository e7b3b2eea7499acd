//! The workspace's suite drives this function too, and relies on this test to have it built.

#[test]
fn outside_lambda_it_says_what_it_is() {
    let output =
        std::process::Command::new(env!("CARGO_BIN_EXE_rowfold-views")).env_clear().output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("this program is a Lambda function"));
}
