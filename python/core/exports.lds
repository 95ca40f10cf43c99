/* Nothing else may meet a symbol of Paddle's, or of any other module's. */
{
  global: PyInit__core;
  local: *;
};
