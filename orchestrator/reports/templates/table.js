(async () => {
{% for name in ("data", "view", "case_table", "case_panel", "summary") %}
{% include "scripts/" ~ name ~ ".js" %}

{% endfor %}
})();
