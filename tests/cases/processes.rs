//! The command has no privilege, and no hold on any process or descriptor outside.

use crate::lab::*;

#[test]
fn the_command_has_no_capabilities_and_can_gain_none() {
    at_each_level(|_| {
        let fields = [
            "CapEff:\t0000000000000000",
            "CapBnd:\t0000000000000000",
            "NoNewPrivs:\t1",
        ];
        run("", "cat /proc/self/status").says(0, &fields);
    });
}

#[test]
fn the_command_sees_no_process_outside() {
    with_namespaces(|_| {
        // The test's own process has `--nocapture`. The brackets keep grep from finding itself.
        let script = "grep -qs 'nocaptur[e]' /proc/[0-9]*/cmdline";
        closed("", script, Refused::Hidden);
    });
}

#[test]
fn the_environment_of_the_sandboxs_init_cannot_be_read() {
    at_each_level(|_| {
        closed("", "cat /proc/1/environ", Refused::PermissionDenied);
    });
}

#[test]
fn an_open_descriptor_is_not_inherited() {
    at_each_level(|_| {
        sh("ls /proc/self/fd/9 9</etc/passwd").ok();
        sh("outgate run -- ls /proc/self/fd/9 9</etc/passwd").says(2, &["No such file"]);
    });
}

#[test]
fn a_folder_as_a_standard_stream_is_refused() {
    at_each_level(|_| {
        sh("outgate run -- true </srv").says(125, &["folder"]);
    });
}

#[test]
fn a_signal_to_the_commands_group_misses_the_launcher() {
    at_each_level(|_| {
        // If the launcher were in the command's group, it would die too, and give no status.
        assert_eq!(run("", "kill -9 0").code, 137);
    });
}
