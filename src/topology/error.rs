//! The two ways in which a value can fail to come about.

#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    /// It fails in Cluster API too. The text holds no variable's value and no template's output.
    Fails(String),
    /// It is past a limit, or past what we evaluate, and Cluster API may well manage.
    Unknown,
}

pub type Result<T> = std::result::Result<T, Error>;

pub fn fails<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::Fails(why.into()))
}
