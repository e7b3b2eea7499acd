//! The printed completion script works in a real shell.

use crate::support::assert_has;
use crate::support::program::{Project, Ran};

#[test]
fn completions_are_for_the_program_that_prints_them() {
    let project = Project::accounts();
    project.write("script", project.ok("completions bash").stdout);
    let try_out = "source ./script; complete -p accounts-cli; COMP_WORDS=(accounts-cli red); COMP_CWORD=1
                   $(complete -p accounts-cli | grep -o '_accounts[a-z_-]*') accounts-cli red; echo ${COMPREPLY[@]}";
    let ran = std::process::Command::new("bash").args(["-c", try_out]).current_dir(project.path("")).output();
    assert_has(Ran::from(ran.unwrap()).exits(0).stdout, "\nredrive\n");
}
