//! The HTTPS handlers: validate, default, convert.

mod convert;
mod mutate;
mod validate;
pub mod webhooks;
pub mod wire;

use std::sync::Arc;

use axum::Router;
use axum::routing::post;

use crate::rules::Mode;
use crate::sources::Validator;

const VALIDATE: &str = "/validate";
/// The same rules on other projects' kinds, under a configuration that fails open.
const ADVISE: &str = "/advise";
const MUTATE: &str = "/mutate";
const CONVERT: &str = "/convert";

pub fn router(validator: Arc<Validator>) -> Router {
    let reviews = Router::new().route(VALIDATE, post(validate::handle)).route(ADVISE, post(validate::handle));
    match validator.policy.mode {
        Mode::Provider => reviews.route(MUTATE, post(mutate::handle)).route(CONVERT, post(convert::handle)),
        Mode::Guard => reviews,
    }
    .with_state(validator)
}
