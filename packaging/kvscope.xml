<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-kvscope-run">
    <comment>KVScope run</comment>
    <icon name="kvscope"/>
    <glob pattern="*.kvs"/>
    <magic>
      <match type="string" offset="0" value="\x89KVS\r\n\x1a\n"/>
    </magic>
  </mime-type>
</mime-info>
