-- Opens a model, and prints what a user would see after each action on the line $SITE.
local function wait(condition)
  assert(vim.wait(60000, condition, 50), "timed out")
end

local function choose(title)
  vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.title == title end })
end

local function diagnostic(code)
  local found
  wait(function()
    found = vim.iter(vim.diagnostic.get(0)):find(function(each) return each.code == code end)
    return found ~= nil
  end)
  print(code .. ": " .. found.message)
end

vim.cmd("filetype on")
vim.cmd.edit(arg[1])
vim.api.nvim_win_set_cursor(0, { tonumber(vim.env.SITE), 8 })
wait(function() return #vim.lsp.inlay_hint.get({ bufnr = 0 }) > 0 end)
for _, hint in ipairs(vim.lsp.inlay_hint.get({ bufnr = 0 })) do
  print(hint.inlay_hint.label)
end

choose("Run dispatch")
diagnostic("timing")
choose("Trace workgroups")
diagnostic("instrumentation")
choose("Generate benchmark")
wait(function() return vim.api.nvim_buf_get_name(0) ~= arg[1] end)
print("now editing " .. vim.api.nvim_buf_get_name(0))

vim.cmd.OpenModel(arg[2])
wait(function() return vim.endswith(vim.api.nvim_buf_get_name(0), ".mlirbc.mlir") end)
wait(function() return #vim.lsp.inlay_hint.get({ bufnr = 0 }) > 0 end)
print("the text of bytecode has hints, and is read-only: " .. tostring(vim.bo.readonly))
