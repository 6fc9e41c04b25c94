mod limits;
mod offsets;
mod rig;
mod simulation;
