mod corpus;
mod exhaustive;
mod generated;
mod huge;
