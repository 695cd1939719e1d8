//! The mode and the owner that the user has asked the rendered files to have.

use std::{
    fs::{File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    str::FromStr,
};

use nix::unistd::{Group, User};

/// What is asked for. A part that is `None` stays as the file has it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Access {
    pub(crate) mode: Option<u32>,
    pub(crate) owner: Owner,
}

/// A user and a group, written as for `chown`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Owner {
    user: Option<u32>,
    group: Option<u32>,
}

/// Parses a name or a number. It is `None` for empty text.
fn parse_id(kind: &str, text: &str, look_up: impl Fn(&str) -> Option<u32>) -> Result<Option<u32>, String> {
    match look_up(text).or_else(|| text.parse().ok()) {
        None if !text.is_empty() => Err(format!("there is no {kind} {text:?}")),
        id => Ok(id),
    }
}

impl FromStr for Owner {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        if user.is_empty() && group.is_empty() {
            return Err("use USER, USER:GROUP or :GROUP".into());
        }
        Ok(Self {
            user: parse_id("user", user, |name| Some(User::from_name(name).ok()??.uid.as_raw()))?,
            group: parse_id("group", group, |name| Some(Group::from_name(name).ok()??.gid.as_raw()))?,
        })
    }
}

impl Access {
    pub(super) fn is_empty(self) -> bool {
        self.mode.or(self.owner.user).or(self.owner.group).is_none()
    }

    /// Changes whatever `file` does not have yet. At no step is the file more open than it was, or than it ends up.
    pub(super) fn apply(self, file: &File) -> io::Result<()> {
        let present = file.metadata()?;
        let old_mode = present.mode() & 0o7777;
        let mode = self.mode.unwrap_or(old_mode);
        let differs = |wanted: Option<u32>, id: u32| wanted.is_some_and(|wanted| wanted != id);
        let changes_owner = differs(self.owner.user, present.uid()) || differs(self.owner.group, present.gid());
        if mode & old_mode != old_mode {
            file.set_permissions(Permissions::from_mode(mode & old_mode))?;
        }
        if changes_owner {
            fchown(file, self.owner.user, self.owner.group)?;
        }
        if file.metadata()?.mode() & 0o7777 != mode {
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        Ok(())
    }
}
