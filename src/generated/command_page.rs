//! The command reference, from the help texts.

pub fn body() -> String {
    let mut proxgate = crate::cli::definition().disable_help_subcommand(true);
    proxgate.build();
    let section = |mut command: clap::Command| {
        let help = command.render_long_help().to_string();
        let lines: Vec<_> = help.lines().map(str::trim_end).collect();
        format!("## {}\n\n```text\n{}\n```\n", command.get_name(), lines.join("\n"))
    };
    let commands = std::iter::once(&proxgate).chain(proxgate.get_subcommands().filter(|it| !it.is_hide_set()));
    commands.cloned().map(section).collect::<Vec<_>>().join("\n")
}
