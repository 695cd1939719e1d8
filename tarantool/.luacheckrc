std = 'luajit'
read_globals = {'box', 'table.copy', 'table.deepcopy'}
