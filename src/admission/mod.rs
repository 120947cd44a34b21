//! The HTTPS handlers: validate, default, convert.

mod convert;
mod mutate;
mod secret_owner;
mod validate;
pub mod webhooks;
pub mod wire;

use std::sync::Arc;

use axum::Router;
use axum::routing::post;

use self::webhooks::{ADVISE, CONVERT, MUTATE, VALIDATE};
use crate::rules::Mode;
use crate::sources::{SharedStore, Validator};

pub fn router(validator: Arc<Validator>, store: SharedStore) -> Router {
    let reviews = Router::new().route(VALIDATE, post(validate::handle)).route(ADVISE, post(validate::handle));
    match validator.policy.mode {
        Mode::Provider => reviews
            .route(MUTATE, post(mutate::handle).with_state((validator.clone(), store)))
            .route(CONVERT, post(convert::handle)),
        Mode::Guard => reviews,
    }
    .with_state(validator)
}
