(async () => {
const data = {{ script_data|tojson }};
{% for name in ("elements", "copy", "data", "view", "place", "case_table", "case_panel", "summary") %}
{% include "scripts/" ~ name ~ ".js" %}

{% endfor %}
})();
