mod corpus;
mod generated;
mod huge;
mod shapes;
