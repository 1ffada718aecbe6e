grad_dot:
  method: grad_dot
